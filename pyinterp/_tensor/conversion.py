"""Tensors to and from Python data, NumPy arrays, buffers and pickles."""

from __future__ import annotations

import sys

from .. import _C
from .._C import Tensor
from .._ops import ops
from .keywords import refuse_gradients

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Buffer
    from typing import Any

    from numpy.typing import DTypeLike, NDArray

    type Device = _C.device | str | None

aten = ops.aten


def tensor(
    data: Any, *, dtype: _C.dtype | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    """A copy of a number, of nested sequences of numbers, of an array or of a tensor."""
    refuse_gradients(requires_grad)
    if _is_array(data):
        source = aten.detach(data) if isinstance(data, Tensor) else _convertible(data, dtype)
        result: Tensor = aten._to_copy(source, dtype=dtype, device=device)
    elif device is None or str(_C.device(device)) == "cpu":
        result = aten.lift_fresh(_C.tensor(data, dtype))
    else:
        result = aten._to_copy(_C.tensor(data, dtype), device=device)
    return result


def _is_array(data: object) -> bool:
    return hasattr(data, "__dlpack__") or hasattr(data, "__array__")


def share(array: Any) -> Tensor:
    """A tensor over the memory of another library's array."""
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):
        # PyTorch exports no parameter, nor a view whose conjugation or negation is still to do.
        array = array.detach().resolve_conj().resolve_neg()
    return _C.from_dlpack(array if hasattr(array, "__dlpack__") else array.__array__())


def _convertible(array: Any, dtype: _C.dtype | None) -> Tensor:
    """Like `share`, but NumPy converts or copies an array that no tensor can view."""
    if not hasattr(array, "__dlpack__"):
        array = array.__array__()
    if not hasattr(array, "__array_interface__") or not hasattr(array, "astype"):
        return share(array)
    if not isinstance(vars(_C).get(array.dtype.name), _C.dtype):
        if dtype is None or array.dtype.kind not in "ufc":
            raise TypeError(f"no tensor dtype holds {array.dtype}; convert it, or pass dtype=")
        name = str(dtype).rpartition(".")[2]
        array = array.astype("float32" if name == "bfloat16" else name)
    elif not (array.dtype.isnative and array.flags.aligned) or min(array.strides, default=0) < 0:
        array = array.astype(array.dtype.name, order="C")
    return share(array)


def as_tensor(data: Any, dtype: _C.dtype | None = None, device: Device = None) -> Tensor:
    """Like `tensor`, but shares the memory of a tensor or an array where it can."""
    if not isinstance(data, Tensor):
        if not _is_array(data):
            return tensor(data, dtype=dtype, device=device)
        data = _convertible(data, dtype)
    result: Tensor = aten.to.dtype_layout(data, dtype=dtype, device=device)
    return result


def new_tensor(
    self: Tensor,
    data: Any,
    *,
    dtype: _C.dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    return tensor(
        data, dtype=dtype or self.dtype, device=device or self.device, requires_grad=requires_grad
    )


def from_numpy(ndarray: NDArray[Any]) -> Tensor:
    """A tensor over the array's memory."""
    if not hasattr(ndarray, "__array_interface__"):
        raise TypeError(f"from_numpy takes a NumPy array, not {type(ndarray).__name__}")
    return share(ndarray)


def frombuffer(buffer: Buffer, *, dtype: _C.dtype, count: int = -1, offset: int = 0) -> Tensor:
    """A one-dimensional tensor over a buffer's bytes, from byte `offset` on."""
    data = memoryview(buffer).cast("B")
    if not 0 <= offset < len(data) or count == 0:
        raise ValueError(f"no elements at offset {offset} of a buffer of {len(data)} bytes")
    size = len(data) - offset if count < 0 else count * dtype.itemsize
    if size % dtype.itemsize or offset + size > len(data):
        wanted = "a whole number of" if count < 0 else count
        raise ValueError(f"{len(data) - offset} bytes do not hold {wanted} {dtype} elements")
    result: Tensor = aten.view.dtype(_C.from_buffer(data[offset : offset + size]), dtype)
    return result


def numpy(self: Tensor, *, force: bool = False) -> NDArray[Any]:
    """A NumPy array over the same memory. NumPy imports in the main interpreter only."""
    import numpy as np

    if force:
        self = self.cpu()
    if str(self.device) != "cpu":
        raise TypeError(f"NumPy cannot read a tensor on {self.device}; call cpu() first")
    if self.dtype == _C.bfloat16:
        raise TypeError("NumPy has no bfloat16; call float() first")
    return np.from_dlpack(self)


def __array__(
    self: Tensor, dtype: DTypeLike | None = None, copy: bool | None = None
) -> NDArray[Any]:
    import numpy as np

    return np.array(numpy(self), dtype=dtype, copy=copy)
