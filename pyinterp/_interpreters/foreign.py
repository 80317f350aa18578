"""Other libraries' arrays and scalars, in the form in which they cross."""

import sys

from .. import _C


def from_numpy(value: object) -> object:
    """None unless `value` is a NumPy array or scalar. Other interpreters cannot import NumPy."""
    numpy = sys.modules.get("numpy")
    if numpy is None or not isinstance(value, numpy.ndarray | numpy.generic):
        return None
    if isinstance(value, numpy.generic):
        if value.dtype.kind == "f":
            return float(value)  # The item of a longdouble is itself.
        return value.item() if value.dtype.kind in "biuSU" else None
    if (masked := sys.modules.get("numpy.ma")) and isinstance(value, masked.MaskedArray):
        raise TypeError("a masked array would lose its mask; send `.filled()`, or both parts")
    if value.dtype.kind not in "biuf" or (value.dtype.kind == "u" and value.itemsize > 1):
        raise TypeError(
            f"a NumPy array crosses as a tensor, and no tensor dtype holds {value.dtype}"
        )
    if not (value.dtype.isnative and value.flags.aligned) or min(value.strides, default=0) < 0:
        value = value.astype(value.dtype.newbyteorder("="), order="C")
    return _C.from_buffer(value)
