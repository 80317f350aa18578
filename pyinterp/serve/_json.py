"""JSON at a small, bounded cost to the main interpreter's GIL.

Tensors' data is read and written in C++ (json_arrays.h). Python's json module sees only the rest
of a document, its outline, which has a limit of its own.
"""

import json
import secrets
from collections.abc import Buffer, Iterator, Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

import pyinterp
from pyinterp import Tensor, _host
from pyinterp._errors import UsageError
from pyinterp._tensor.arrays import dtype_name, from_numpy, to_numpy

_BYTES_PER_VALUE = 32  # An outline may have one value for this many bytes of its limit.

_VALUES_PER_PIECE = 16384
_MARKER = secrets.token_hex(8)  # No client knows it, so no string of theirs passes for an array.

dumps = json.JSONEncoder(separators=(",", ":")).encode
# For answers with what handlers emitted. A value that is not finite becomes null.
encode = msgspec.json.Encoder(enc_hook=lambda tensor: to_numpy(tensor).tolist()).encode


def emitted_bytes(value: object) -> int:
    """The most that `encode` takes for it."""
    if isinstance(value, dict):
        return emitted_bytes([*value, *value.values()])
    if isinstance(value, list | tuple):
        return sum(map(emitted_bytes, value)) + 64
    if isinstance(value, Tensor):
        return 64 * (value.numel() + 1)
    return 6 * len(value) if isinstance(value, str | bytes) else 32


class Document:
    """A JSON object, whose arrays at `$.*[*].data` are not yet read."""

    def __init__(self, body: Buffer, max_bytes: int) -> None:
        text = memoryview(body)
        max_values = max(max_bytes // _BYTES_PER_VALUE, 64)
        try:
            outline, ranges = _host.json_outline(text, _MARKER, max_bytes, max_values)
        except ValueError as error:
            raise UsageError(_naming_the_setting(str(error))) from None
        self._arrays = {f"{_MARKER}{n}": text[start:end] for n, (start, end) in enumerate(ranges)}
        try:
            fields = json.loads(outline)
        except json.JSONDecodeError as error:
            # A position in the outline would mislead, so show the place instead.
            near = error.doc[error.pos : error.pos + 20]
            place = f"at {near!r}" if near else "at its end"
            raise UsageError(f"the body is not valid JSON: {error.msg}, {place}") from None
        except (ValueError, RecursionError) as error:
            raise UsageError(f"the body is not valid JSON: {error}") from None
        if not isinstance(fields, dict):
            raise UsageError("the body must be a JSON object")
        self.fields: dict[str, Any] = fields

    def text_of(self, data: object) -> memoryview | None:
        """The text of the array that is an entry's "data", if it has one."""
        if data is None:
            return None
        if isinstance(data, str) and data in self._arrays:
            return self._arrays[data]
        if not isinstance(data, list):
            raise UsageError("'data' must be an array")
        # The array stayed in the outline, as it does if the body is UTF-16 or the key has escapes.
        try:
            return memoryview(dumps(data).encode())
        except RecursionError:
            raise UsageError("'data' is nested too deep") from None


def _naming_the_setting(message: str) -> str:
    """json_outline raises a plain ValueError for its two limits and for bad JSON alike."""
    if message.endswith(" values"):
        return f"{message}: one for each {_BYTES_PER_VALUE} bytes of max_json_bytes"
    if message.endswith(" bytes"):
        return f"{message} (max_json_bytes)"
    return message


def parsed_bytes(max_bytes: int, length: int | None = None) -> int:
    """The most memory that a Document takes, when its text has that length or the largest."""
    largest = 16 * max_bytes  # Less than below for each byte, because values have a limit too.
    return largest if length is None else min(32 * length, largest)


def read_array(text: memoryview, dtype: pyinterp.dtype, count: int) -> tuple[Tensor, list[int]]:
    """Up to `count` values as a flat tensor, and the shape that the JSON array really has."""
    name = dtype_name(dtype)
    count = min(count, len(text) // 2)  # A shape cannot reserve more than the text could fill.
    wide: NDArray[Any]
    if dtype.is_floating_point:
        wide = np.zeros(count, np.float64)
        shape = _host.json_read_floats(text, name, wide)
    else:
        wide = np.zeros(count, np.int64)
        lowest, highest = (0, 1) if name == "bool" else (np.iinfo(name).min, np.iinfo(name).max)
        shape = _host.json_read_integers(text, name, lowest, highest, wide)
    try:
        with np.errstate(over="raise"):
            values = wide.astype(np.float32 if name == "bfloat16" else name, copy=False)
    except FloatingPointError:
        raise ValueError(f"a value is out of range for {name}") from None
    del wide
    return from_numpy(values).to(dtype), shape


def write_values(tensor: Tensor) -> Iterator[bytes]:
    """The inside of a flat JSON array, in pieces."""
    flat = to_numpy(tensor.contiguous()).reshape(-1)
    wide = {"f": np.float64, "b": np.bool_}.get(flat.dtype.kind, np.int64)
    for start in range(0, flat.size, _VALUES_PER_PIECE):
        if start:
            yield b","
        yield _host.json_write(flat[start : start + _VALUES_PER_PIECE].astype(wide))


def opening(fields: Mapping[str, object], key: str) -> bytes:
    """An object with these fields, up to the opening bracket of one more: `{...,"key":[`."""
    return f'{dumps(fields)[:-1]},"{key}":['.encode()
