"""The header of a safetensors file. The library of that name cannot be imported in a tenant."""

import json
import math
import os
from typing import IO, Any, NamedTuple

import pyinterp

MAX_HEADER_BYTES = 100_000_000  # The limit that the safetensors format sets.
DTYPES = {
    "BOOL": pyinterp.bool,
    "U8": pyinterp.uint8,
    "I8": pyinterp.int8,
    "I16": pyinterp.int16,
    "I32": pyinterp.int32,
    "I64": pyinterp.int64,
    "F16": pyinterp.float16,
    "BF16": pyinterp.bfloat16,
    "F32": pyinterp.float32,
    "F64": pyinterp.float64,
    "C64": pyinterp.complex64,
}


class Entry(NamedTuple):
    dtype: pyinterp.dtype
    shape: list[int]
    start: int  # in the file
    nbytes: int


def read_header(file: IO[bytes]) -> dict[str, Entry]:
    """The file's tensors, in the order of their data. A damaged file raises ValueError."""
    size = os.fstat(file.fileno()).st_size
    header_size = int.from_bytes(file.read(8), "little")
    if header_size > MAX_HEADER_BYTES:
        raise ValueError(f"a header of {header_size} bytes is over the limit, {MAX_HEADER_BYTES}")
    data_start = 8 + header_size
    if data_start > size:
        raise ValueError(f"truncated: the header ends at byte {data_start}, the file at {size}")
    try:
        header = json.loads(file.read(header_size))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the safetensors header is not valid JSON: {error}") from None
    if not isinstance(header, dict):
        raise ValueError("the safetensors header must be a JSON object")
    header.pop("__metadata__", None)

    # Check everything before reading anything, so that a bad file is refused at once.
    spans = sorted((*_span(name, entry), name) for name, entry in header.items())
    position = 0
    for begin, end, name in spans:
        if begin < position:
            raise ValueError(f"tensor {name!r} overlaps the one before it")
        if data_start + end > size:
            raise ValueError(
                f"truncated: tensor {name!r} ends at byte {data_start + end}, the file at {size}"
            )
        position = end
    if data_start + position != size:
        raise ValueError(
            f"damaged: its tensors end at byte {data_start + position}, and the file at {size}"
        )
    return {
        name: Entry(
            DTYPES[header[name]["dtype"]], header[name]["shape"], data_start + begin, end - begin
        )
        for begin, end, name in spans
    }


def _span(name: str, entry: Any) -> tuple[int, int]:
    """The byte range of a header entry, which must agree with its shape and dtype."""
    match entry:
        case {"dtype": str(dtype), "shape": [*shape], "data_offsets": [begin, end]} if all(
            type(number) is int and 0 <= number < 2**63 for number in (*shape, begin, end)
        ):
            if dtype not in DTYPES:
                known = ", ".join(DTYPES)
                raise ValueError(f"tensor {name!r} has dtype {dtype}; supported: {known}")
            if math.prod(size or 1 for size in shape) >= 2**60:
                raise ValueError(f"tensor {name!r} has a shape that is too large: {shape}")
            needed = math.prod(shape) * DTYPES[dtype].itemsize
            if end - begin != needed:
                raise ValueError(
                    f"tensor {name!r} has {end - begin} bytes, but {dtype} {shape} needs {needed}"
                )
            return begin, end
    raise ValueError(f"tensor {name!r} needs a valid dtype, shape and data_offsets in the header")
