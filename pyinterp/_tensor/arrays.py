"""Tensors to and from NumPy, and from JSON's nested lists. For the main interpreter."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import pyinterp
from pyinterp import Tensor

_SHARED_DTYPES = "bool uint8 int8 int16 int32 int64 float16 float32 float64 complex64".split()


def dtype_name(dtype: pyinterp.dtype) -> str:
    return str(dtype).rpartition(".")[2]


def from_numpy(array: NDArray[Any]) -> Tensor:
    """A tensor over the array's memory, or over a copy if its layout needs one."""
    if array.dtype.name not in _SHARED_DTYPES:
        raise ValueError(f"dtype {array.dtype} is not one of {', '.join(_SHARED_DTYPES)}")
    return pyinterp.from_dlpack(np.require(array, array.dtype.name, ["C", "A", "W"]))


def to_numpy(tensor: Tensor) -> NDArray[Any]:
    """An array over the tensor's memory. NumPy has no bfloat16, so that becomes float32."""
    if tensor.dtype == pyinterp.bfloat16:
        tensor = tensor.to(pyinterp.float32)
    return np.from_dlpack(tensor)


def from_json(data: object, dtype: pyinterp.dtype | None = None) -> Tensor:
    """A tensor from nested lists, refusing any value that `dtype` cannot hold.

    With no dtype, it is bool, int64 or float32, as in `pyinterp.tensor`.
    """
    items = np.array(data, dtype=object)
    kinds = set(map(type, items.reshape(-1)))
    if list in kinds:
        raise ValueError("its lists differ in length or depth")
    if dtype is None:
        whole = pyinterp.bool if kinds == {bool} else pyinterp.int64
        dtype = whole if kinds in ({bool}, {int}) else pyinterp.float32
    name = dtype_name(dtype)

    def fits(item: object) -> bool:
        if dtype == pyinterp.bool:
            return type(item) in (bool, int) and item in (0, 1)
        if type(item) is float:
            return dtype.is_floating_point or item.is_integer()
        return type(item) is int

    plain = {int, float} if dtype.is_floating_point else {bool if name == "bool" else int}
    if not kinds <= plain:
        for item in items.reshape(-1):
            if not fits(item):
                raise ValueError(f"{item!r:.40} is not a value of type {name}")
    try:
        with np.errstate(over="raise"):
            array = items.astype(np.float32 if name == "bfloat16" else name)
    except OverflowError, FloatingPointError:
        raise ValueError(f"a value is out of range for {name}") from None
    return from_numpy(array).to(dtype)
