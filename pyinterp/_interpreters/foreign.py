"""Other libraries' arrays and scalars, in the form in which they cross."""

import sys

from .. import _C

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def from_foreign(value: object) -> object:
    """A tensor over the memory of an array, or a plain number for one of NumPy's scalars.

    It is None for anything else. Other interpreters cannot import the libraries of these objects.
    """
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic):
        return _from_numpy_scalar(value)
    if numpy and isinstance(value, numpy.ndarray):
        return _from_numpy_array(value)
    if hasattr(type(value), "__dlpack__") and not isinstance(value, _C.Tensor):
        from .._tensor.conversion import share

        return share(value)
    return None


def _from_numpy_scalar(value: Any) -> object:
    if value.dtype.kind == "f":
        return float(value)  # The item of a longdouble is itself.
    return value.item() if value.dtype.kind in "biuSU" else None


def _from_numpy_array(array: Any) -> _C.Tensor:
    if (masked := sys.modules.get("numpy.ma")) and isinstance(array, masked.MaskedArray):
        raise TypeError("a masked array would lose its mask; send `.filled()`, or both parts")
    if not isinstance(vars(_C).get(array.dtype.name), _C.dtype):
        raise TypeError(
            f"a NumPy array crosses as a tensor, and no tensor dtype holds {array.dtype}"
        )
    if not (array.dtype.isnative and array.flags.aligned) or min(array.strides, default=0) < 0:
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return _C.from_buffer(array)
