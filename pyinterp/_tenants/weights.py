"""Reading named tensors from safetensors and npz files."""

import io
import json
import math
import os
import zipfile
import zlib
from typing import Any

import pyinterp
from pyinterp import Tensor

MAX_HEADER_BYTES = 100_000_000  # The limit that the safetensors format sets.
_SAFETENSORS_DTYPES = {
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
}


def load_weights(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """Read a safetensors or npz file into frozen tensors, which interpreters share with no copy.

    The data goes into the process's own memory, so the file may change afterwards. A file that is
    damaged, or in another format, raises ValueError.
    """
    with open(path, "rb") as file:
        start = file.peek(9)[:9]
        is_zip = start.startswith((b"PK\x03\x04", b"PK\x05\x06"))
        try:
            if is_zip:
                return _read_npz(file)
            if start[8:] == b"{":
                return _read_safetensors(file)
            raise ValueError(f"not a safetensors or npz file: it starts with {start!r}")
        except ValueError as error:
            raise ValueError(f"{os.fspath(path)}: {error}") from None


def _read_safetensors(file: io.BufferedReader) -> dict[str, Tensor]:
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

    tensors = {}
    for begin, end, name in spans:
        file.seek(data_start + begin)
        raw = pyinterp.empty(end - begin, dtype=pyinterp.uint8)
        if file.readinto(raw) != end - begin:
            raise ValueError(f"truncated while tensor {name!r} was being read")
        dtype = _SAFETENSORS_DTYPES[header[name]["dtype"]]
        flat = raw.ne(0) if dtype == pyinterp.bool else raw.view(dtype)
        tensors[name] = flat.view(header[name]["shape"]).freeze()
    return tensors


def _span(name: str, entry: Any) -> tuple[int, int]:
    """The byte range of a header entry, which must agree with its shape and dtype."""
    match entry:
        case {"dtype": str(dtype), "shape": [*shape], "data_offsets": [begin, end]} if all(
            type(number) is int and 0 <= number < 2**63 for number in (*shape, begin, end)
        ):
            if dtype not in _SAFETENSORS_DTYPES:
                known = ", ".join(_SAFETENSORS_DTYPES)
                raise ValueError(f"tensor {name!r} has dtype {dtype}; supported: {known}")
            if math.prod(size or 1 for size in shape) >= 2**60:
                raise ValueError(f"tensor {name!r} has a shape that is too large: {shape}")
            needed = math.prod(shape) * _SAFETENSORS_DTYPES[dtype].itemsize
            if end - begin != needed:
                raise ValueError(
                    f"tensor {name!r} has {end - begin} bytes, but {dtype} {shape} needs {needed}"
                )
            return begin, end
    raise ValueError(f"tensor {name!r} needs a valid dtype, shape and data_offsets in the header")


def _read_npz(file: io.BufferedReader) -> dict[str, Tensor]:
    import numpy as np

    from pyinterp._tensor.arrays import from_numpy

    try:
        with np.load(file, allow_pickle=False) as archive:
            if any(not member.endswith(".npy") for member in archive.zip.namelist()):
                raise ValueError(
                    "a ZIP file, but not npz. Read a .pt2 with load_program, and convert a "
                    "torch.save file with safetensors.torch.save_file"
                )
            tensors = {}
            for name in archive.files:
                try:
                    tensors[name] = from_numpy(archive[name]).freeze()
                except ValueError as error:
                    raise ValueError(f"array {name!r}: {error}") from None
            return tensors
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"a truncated or damaged npz file: {error}") from None
