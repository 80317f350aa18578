"""Functions that take their arguments otherwise than an operator or a method does."""

from . import _C, _methods
from ._C import Tensor
from ._ops import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

aten = ops.aten

Size = tuple


def is_tensor(obj: object) -> bool:
    return isinstance(obj, Tensor)


def numel(input: Tensor) -> int:
    return input.numel()


def get_default_dtype() -> _C.dtype:
    return _C.float32


def split(
    tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0
) -> Sequence[Tensor]:
    return _methods.split(tensor, split_size_or_sections, dim)


def _unpacked(tensors: tuple[Any, ...]) -> Any:
    """Lets a function take `f(a, b)` or `f([a, b])`."""
    return tensors[0] if len(tensors) == 1 and isinstance(tensors[0], (list, tuple)) else tensors


def einsum(equation: str, *operands: Any) -> Tensor:
    result: Tensor = aten.einsum(equation, _unpacked(operands))
    return result


def meshgrid(*tensors: Any, indexing: str = "ij") -> tuple[Tensor, ...]:
    return tuple(aten.meshgrid(_unpacked(tensors), indexing=indexing))


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(aten.broadcast_tensors(tensors))
