"""The pooling and resizing functions of nn.functional."""

from __future__ import annotations

from .._C import Tensor
from .._ops import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    type Sizes = int | Sequence[int]
    type OutputSize = int | Sequence[int | None]

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "fold",
    "interpolate",
    "max_pool1d",
    "max_pool1d_with_indices",
    "max_pool2d",
    "max_pool2d_with_indices",
    "max_pool3d",
    "max_pool3d_with_indices",
    "unfold",
]


def _max_pool(rank: int, always_indices: bool) -> Callable[..., Any]:
    def pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        suffix = "_with_indices" if return_indices or always_indices else ""
        op = getattr(ops.aten, f"max_pool{rank}d{suffix}")
        return op(
            input, kernel_size, () if stride is None else stride, padding, dilation, ceil_mode
        )

    return pool


def _output_size(input: Tensor, size: OutputSize) -> Sizes:
    """None keeps the input's size."""
    if isinstance(size, int):
        return size
    return [input.size(i - len(size)) if n is None else n for i, n in enumerate(size)]


def _adaptive_avg_pool(rank: int) -> Callable[..., Any]:
    def pool(input: Tensor, output_size: OutputSize) -> Any:
        op = getattr(ops.aten, f"adaptive_avg_pool{rank}d")
        return op(input, _output_size(input, output_size))

    return pool


def _adaptive_max_pool(rank: int) -> Callable[..., Any]:
    def pool(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
        op = getattr(ops.aten, f"adaptive_max_pool{rank}d")
        result = op(input, _output_size(input, output_size))
        return result if return_indices else result[0]

    return pool


_RANKS = (1, 2, 3)
max_pool1d, max_pool2d, max_pool3d = (_max_pool(rank, False) for rank in _RANKS)
max_pool1d_with_indices, max_pool2d_with_indices, max_pool3d_with_indices = (
    _max_pool(rank, True) for rank in _RANKS
)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, _RANKS)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, _RANKS)

_RANKS_OF_MODE = {
    "nearest": _RANKS,
    "area": _RANKS,
    "linear": (1,),
    "bilinear": (2,),
    "bicubic": (2,),
    "trilinear": (3,),
    "nearest-exact": (1, 2, 3),
}


def _per_dimension(value: Any, rank: int) -> Any:
    if value is None:
        return None
    values = value if isinstance(value, (list, tuple)) else [value] * rank
    if len(values) != rank:
        raise ValueError(f"the input has {rank} spatial dimension(s), so {value} does not fit")
    return values


def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    rank = input.ndim - 2
    if rank not in _RANKS_OF_MODE.get(mode, ()):
        raise NotImplementedError(f"cannot interpolate a {input.ndim}-d input in mode {mode!r}")
    if (size is None) == (scale_factor is None):
        raise ValueError("give either size or scale_factor")
    if align_corners is not None and mode in ("nearest", "nearest-exact", "area"):
        raise ValueError(f"align_corners has no meaning in mode {mode!r}")
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ValueError(f"antialias needs the mode bilinear or bicubic, not {mode!r}")
    sizes, scales = _per_dimension(size, rank), _per_dimension(scale_factor, rank)
    if scales and (recompute_scale_factor or mode == "area"):
        sizes = [int(n * scale) for n, scale in zip(input.shape[2:], scales, strict=True)]
        scales = None
    if mode == "area":
        return _adaptive_avg_pool(rank)(input, sizes)
    name = f"upsample_{mode.replace('-', '_')}{rank}d{'_aa' if antialias else ''}"
    op = getattr(ops.aten, f"_{name}" if antialias or mode == "nearest-exact" else name).vec
    return (
        op(input, sizes, scales)
        if mode.startswith("nearest")
        else op(input, sizes, bool(align_corners), scales)
    )


def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Any:
    return ops.aten.im2col(input, kernel_size, dilation, padding, stride)


def fold(
    input: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Any:
    return ops.aten.col2im(input, output_size, kernel_size, dilation, padding, stride)
