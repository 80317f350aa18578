"""Functions that take their arguments otherwise than an operator or a method does."""

from __future__ import annotations

from .. import _C
from .._C import Tensor
from .._ops import ops
from .._tensor import composed_methods

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

aten = ops.aten


def is_tensor(obj: object) -> bool:
    return isinstance(obj, Tensor)


def numel(input: Tensor) -> int:
    return input.numel()


def get_default_dtype() -> _C.dtype:
    return _C.float32


def split(
    tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0
) -> Sequence[Tensor]:
    return composed_methods.split(tensor, split_size_or_sections, dim)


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


def _each(op: _C.OpOverloadPacket, tensors: tuple[Any, ...]) -> Any:
    result = op(tensors[0] if len(tensors) == 1 else tensors)
    return tuple(result) if isinstance(result, list) else result


def atleast_1d(*tensors: Any) -> Any:
    return _each(aten.atleast_1d, tensors)


def atleast_2d(*tensors: Any) -> Any:
    return _each(aten.atleast_2d, tensors)


def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Tensor:
    modes = {
        "use_mm_for_euclid_dist_if_necessary": None,
        "use_mm_for_euclid_dist": 1,
        "donot_use_mm_for_euclid_dist": 2,
    }
    if compute_mode not in modes:
        raise ValueError(f"compute_mode must be one of {', '.join(modes)}, not {compute_mode!r}")
    result: Tensor = aten.cdist(x1, x2, p, modes[compute_mode])
    return result


def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] = 2) -> Tensor:
    if isinstance(dims, int):
        if not 0 <= dims <= min(a.ndim, b.ndim):
            raise RuntimeError(f"cannot contract {dims} dimensions of {a.shape} and {b.shape}")
        dims = list(range(-dims, 0)), list(range(dims))
    result: Tensor = aten.tensordot(a, b, *dims)
    return result
