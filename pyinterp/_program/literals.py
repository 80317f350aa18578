"""The codes by which an exported program spells dtypes, layouts and the like."""

from typing import Any

import pyinterp

# fmt: off
DTYPES = {
    1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "float16", 7: "float32",
    8: "float64", 10: "complex64", 12: "bool", 13: "bfloat16",
}
OTHER_DTYPES = {
    9: "complex32", 11: "complex128", 28: "uint16", 29: "float8_e4m3fn",
    30: "float8_e5m2", 31: "float8_e4m3fnuz", 32: "float8_e5m2fnuz", 33: "float8_e8m0fnu",
    34: "uint32", 35: "uint64",
}
# fmt: on
MEMORY_FORMATS = {
    1: "contiguous_format",
    2: "channels_last",
    3: "channels_last_3d",
    4: "preserve_format",
}
STRIDED = 7
BFLOAT16 = 13


def dtype(code: int) -> Any:
    if code not in DTYPES:
        raise NotImplementedError(f"dtype {OTHER_DTYPES.get(code, code)} is not supported")
    return getattr(pyinterp, DTYPES[code])


def layout(code: int) -> Any:
    if code != STRIDED:
        raise NotImplementedError(f"only strided tensors are supported, not layout {code}")
    return pyinterp.strided


def memory_format(code: int) -> Any:
    return getattr(pyinterp, MEMORY_FORMATS[code])


def device(record: Any) -> Any:
    """A program that was exported on an accelerator runs on the CPU."""
    return pyinterp.device("meta" if record["type"] == "meta" else "cpu")


def only_item(union: Any) -> tuple[str, Any]:
    """The kind and contents of one of the format's unions, such as {"as_int": 3}."""
    if not isinstance(union, dict) or len(union) != 1:
        raise ValueError(f"expected an object with one key, but found {union!r:.80}")
    return next(iter(union.items()))
