"""`x[index]` and `x[index] = value`, as the operator calls that PyTorch makes for them."""

from __future__ import annotations

from .. import _C
from .._C import Tensor
from .._ops import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

aten = ops.aten
_select = aten.select.int
_slice = aten.slice.Tensor
_unsqueeze = aten.unsqueeze.default
_END = 2**63 - 1
_MASKS = (_C.bool, _C.uint8)


def __getitem__(self: Tensor, index: Any) -> Tensor:
    result: Tensor
    if type(index) is int and self.ndim:
        result = _select(self, 0, index)
    elif type(index) is slice:
        result = _slice(self, 0, *_bounds(index))
    else:
        result, tensors = _apply(self, index)
        if tensors:
            result = aten.index.Tensor(result, tensors)
        elif result is self:
            result = aten.alias.default(self)
    return result


def __setitem__(self: Tensor, index: Any, value: Tensor | complex) -> None:
    if not isinstance(value, Tensor):
        is_number = hasattr(value, "__float__") or isinstance(value, complex)
        if not is_number or hasattr(value, "__len__"):
            raise TypeError(f"cannot assign a {type(value).__name__} to a tensor's elements")
        value = aten.lift_fresh.default(_C.tensor(value, self.dtype))
    if index is False:
        return
    target, tensors = _apply(self, None if index is True else index)
    shape = value.shape
    if not tensors and shape == target.shape:
        aten.copy_.default(target, value)
        return
    if not tensors and not shape:
        aten.fill_.Tensor(target, value)
        return

    # As in NumPy, the value may have extra leading dimensions of size 1.
    while shape and shape[0] == 1:
        shape = shape[1:]
    if not tensors or shape != value.shape:
        value = aten.view.default(value, shape)
    if tensors:
        aten.index_put_.default(target, tensors, value)
    else:
        fits = shape == target.shape
        aten.copy_.default(target, value if fits else aten.expand.default(value, target.shape))


def __delitem__(self: Tensor, index: object) -> None:
    raise TypeError("a tensor's elements cannot be deleted: its shape never changes")


def _bounds(index: slice) -> tuple[int, int, int]:
    start = 0 if index.start is None else _bound(index.start)
    stop = _END if index.stop is None else _bound(index.stop)
    step = 1 if index.step is None else _bound(index.step)
    if step <= 0:
        raise ValueError("step must be greater than zero; flip() reverses a tensor")
    return start, stop, step


def _bound(value: Any) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"slice bounds must be integers or None, not {type(value).__name__}")
    bound: int = value.__index__()
    return bound if -_END <= bound <= _END else _END if bound > 0 else -_END


def _is_index_tuple(index: list[Any]) -> bool:
    """PyTorch keeps NumPy's old rule that `x[[rows, columns]]` means `x[rows, columns]`."""
    nested = (Tensor, list, tuple, slice, type(None), type(...))
    return len(index) < 32 and any(isinstance(item, nested) for item in index)


def _convert(item: Any) -> Tensor | int:
    """Turns a list, a range, an array or a NumPy integer into a tensor or an int."""
    if hasattr(item, "__len__") and not isinstance(item, (str, bytes, dict, set)):
        data = item.tolist() if hasattr(item, "tolist") else list(item)
        tensor = _C.tensor(data)
        return tensor if tensor.numel() else _C.tensor(data, _C.int64)
    if hasattr(item, "__index__"):
        return int(item.__index__())
    raise IndexError(
        "an index must be an integer, a slice, an ellipsis, None, or an integer or bool tensor, "
        f"not {type(item).__name__}"
    )


def _normalize(parts: Sequence[Any]) -> tuple[list[Any], int]:
    """Converts the parts of an index, and counts the tensor's dimensions that they use up."""
    items = list(parts)
    used = 0
    for position, item in enumerate(items):
        kind = type(item)
        if kind is slice or kind is int:
            used += 1
        elif item is not None and item is not ... and kind is not bool:
            if not isinstance(item, Tensor):
                item = items[position] = _convert(item)
            used += item.ndim if isinstance(item, Tensor) and item.dtype in _MASKS else 1
    return items, used


def _apply(self: Tensor, index: Any) -> tuple[Tensor, list[Tensor | None]]:
    """Takes the view that `index` describes. Returns it with the indices left for `aten::index`."""
    several = isinstance(index, tuple) or (isinstance(index, list) and _is_index_tuple(index))
    parts = index if several else (index,)
    items, used = _normalize(parts)
    if used > self.ndim:
        hint = "" if self.ndim else "; item() gives its value"
        raise IndexError(f"too many indices for tensor of dimension {self.ndim}{hint}")
    view = self
    tensors: list[Tensor | None] = []
    dim = 0
    covered = 0  # The dimensions that `tensors` accounts for. A mask takes several.
    for position, item in enumerate(items):
        if type(item) is slice:
            start, stop, step = _bounds(item)
            if start != 0 or step != 1 or (stop != _END and stop < view.size(dim)):
                view = _slice(view, dim, start, stop, step)
            dim += 1
        elif type(item) is int:
            view = _select(view, dim, item)
        elif item is None:
            view = _unsqueeze(view, dim)
            dim += 1
        elif item is ...:
            dim += self.ndim - used
        else:
            if item is not parts[position]:
                item = aten.lift_fresh.default(item)
            if type(item) is bool or (not item.ndim and item.dtype in _MASKS):
                view = _unsqueeze(view, dim)
                item = _all_or_nothing(bool(item))
            elif not (item.ndim or item.is_floating_point() or item.is_complex()):
                view = _select(view, dim, int(item))
                continue
            tensors += [None] * (dim - covered) + [item]
            covered = dim = dim + (item.ndim if item.dtype in _MASKS else 1)
    return view, tensors


def _all_or_nothing(keep: bool) -> Tensor:
    """The index that keeps or drops the only element of a new dimension."""
    index: Tensor = aten.empty.memory_format([int(keep)], dtype=_C.int64)
    if keep:
        aten.fill_.Scalar(index, 0)
    return index
