"""`copy` and `pickle`. A pickle holds the elements in row-major order, and never an address."""

from . import _C
from ._C import Tensor
from ._ops import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

aten = ops.aten


def _state(self: Tensor) -> dict[str, Any] | None:
    return getattr(self, "__dict__", None) or None


def _like(original: Tensor, data: Tensor, state: dict[str, Any] | None) -> Tensor:
    if type(original) is not Tensor:
        data = data.as_subclass(type(original))
        vars(data).update(state or {})
    return data


def __copy__(self: Tensor) -> Tensor:
    return _like(self, aten.alias(self), _state(self))


def __deepcopy__(self: Tensor, memo: dict[int, Any]) -> Tensor:
    from copy import deepcopy

    return _like(self, aten.clone(self), deepcopy(_state(self), memo))


def __reduce_ex__(self: Tensor, protocol: int) -> tuple[Any, ...]:
    device, data = str(self.device), b""
    if device != "meta" and self.numel():
        # Reading a copy leaves the original unexported, so it can still be frozen in place.
        copy = aten._to_copy(self, device="cpu", memory_format=_C.contiguous_format)
        data = bytes(aten.view.dtype(aten.view(copy, [-1]), _C.uint8))
    return rebuild, (type(self), data, self.dtype, self.shape, device), _state(self)


def rebuild(
    cls: type[Tensor], data: bytes, dtype: _C.dtype, shape: tuple[int, ...], device: str
) -> Tensor:
    """Pickles name this function, so its name and arguments must not change."""
    tensor: Tensor = aten.empty(shape, dtype=dtype, device=device)
    if device != "meta" and tensor.numel():
        aten.copy_(tensor, aten.view(aten.view.dtype(_C.from_buffer(data), dtype), shape))
    return tensor if cls is Tensor else tensor.as_subclass(cls)
