"""`copy` and `pickle`. A pickle holds the elements in row-major order, and never an address."""

from __future__ import annotations

from .. import _C
from .._C import Tensor
from .._ops import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

aten = ops.aten


def _restore(tensor: Tensor, state: Any) -> Tensor:
    """`state` is from `object.__getstate__`: None, the attributes, or those and the slots."""
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    vars(tensor).update(attributes or {})
    for name, value in slots.items():
        setattr(tensor, name, value)
    return tensor


def __copy__(self: Tensor) -> Tensor:
    return _restore(self.as_subclass(type(self)), object.__getstate__(self))


def __deepcopy__(self: Tensor, memo: dict[int, Any]) -> Tensor:
    from copy import deepcopy

    # A wrapper subclass keeps its data in its attributes.
    data = self if self._is_wrapper else aten.clone(self.as_subclass(Tensor))
    result = memo[id(self)] = data.as_subclass(type(self))
    return _restore(result, deepcopy(object.__getstate__(self), memo))


def __reduce_ex__(self: Tensor, protocol: int) -> tuple[Any, ...]:
    cls, attributes = type(self), self.__getstate__()
    if self._is_wrapper:
        layout = self.shape, self.stride(), self.storage_offset(), None, self.dtype, None
        return rebuild_wrapper, (cls, *layout, self.device), attributes
    device, data = str(self.device), b""
    if device != "meta" and self.numel():
        # Reading a copy leaves the original unexported, so it can still be frozen in place.
        copy = aten._to_copy(
            self.as_subclass(Tensor), device="cpu", memory_format=_C.contiguous_format
        )
        data = bytes(aten.view.dtype(aten.view(copy, [-1]), _C.uint8))
    return rebuild, (cls, data, self.dtype, self.shape, device), attributes


# Pickles name these two functions, so their names and arguments must not change.


def rebuild_wrapper(cls: type[Tensor], *layout: Any) -> Tensor:
    return Tensor._make_wrapper_subclass(cls, *layout)


def rebuild(
    cls: type[Tensor], data: bytes, dtype: _C.dtype, shape: tuple[int, ...], device: str
) -> Tensor:
    tensor: Tensor = aten.empty(shape, dtype=dtype, device=device)
    if device != "meta" and tensor.numel():
        aten.copy_(tensor, aten.view(aten.view.dtype(_C.from_buffer(data), dtype), shape))
    return tensor if cls is Tensor else tensor.as_subclass(cls)
