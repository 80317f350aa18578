"""The functions of torch.nn.functional that inference needs, with the same signatures."""

from __future__ import annotations

from .. import _C
from .._C import Tensor
from .._tensor.aten_names import function

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

# These take what their operator takes.
_OPERATORS = {"logsigmoid": "log_sigmoid"} | {
    name: name
    for name in """
    gelu glu linear one_hot pad prelu scaled_dot_product_attention sigmoid softplus tanh
    hardshrink softshrink celu_ elu_ hardtanh_ leaky_relu_ relu_ selu_ threshold_
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
    avg_pool1d avg_pool2d avg_pool3d pixel_shuffle pixel_unshuffle cosine_similarity pdist
    bilinear channel_shuffle pairwise_distance
    """.split()
}


class _Functions:
    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        op: Callable[..., Tensor] = function(name)
        setattr(self, name, op)
        return op


_aten = _Functions()


def __getattr__(name: str) -> Any:
    if name in _OPERATORS:
        return globals().setdefault(name, function(_OPERATORS[name]))
    if not name.startswith("_"):
        from . import _spatial

        if name in _spatial.__all__:
            return globals().setdefault(name, getattr(_spatial, name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    from . import _spatial

    return sorted({*globals(), *_OPERATORS, *_spatial.__all__})


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return (_aten.relu_ if inplace else _aten.relu)(input)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    return (_aten.relu6_ if inplace else _aten.relu6)(input)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    return (_aten.selu_ if inplace else _aten.selu)(input)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    return (_aten.silu_ if inplace else _aten.silu)(input)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    return (_aten.mish_ if inplace else _aten.mish)(input)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    return (_aten.hardsigmoid_ if inplace else _aten.hardsigmoid)(input)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    return (_aten.hardswish_ if inplace else _aten.hardswish)(input)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return (_aten.elu_ if inplace else _aten.elu)(input, alpha)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return (_aten.celu_ if inplace else _aten.celu)(input, alpha)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    return (_aten.threshold_ if inplace else _aten.threshold)(input, threshold, value)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return (_aten.leaky_relu_ if inplace else _aten.leaky_relu)(input, negative_slope)


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    if min_val > max_val:
        raise ValueError(f"min_val ({min_val}) is greater than max_val ({max_val})")
    return (_aten.hardtanh_ if inplace else _aten.hardtanh)(input, min_val, max_val)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    if not 0 <= p <= 1:
        raise ValueError(f"the dropout probability must be from 0 to 1, not {p}")
    return (_aten.dropout_ if inplace else _aten.dropout)(input, p, training)


def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    return (_aten.alpha_dropout_ if inplace else _aten.alpha_dropout)(input, p, training)


def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    op = _aten.feature_alpha_dropout_ if inplace else _aten.feature_alpha_dropout
    return op(input, p, training)


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    if reduction not in (kinds := ("none", "mean", "sum")):
        raise ValueError(f"reduction must be one of {kinds}, not {reduction!r}")
    return _aten.mse_loss(input, target, kinds.index(reduction))


def softmax(input: Tensor, dim: int, *, dtype: _C.dtype | None = None) -> Tensor:
    return _aten.softmax(input, dim, dtype)


def log_softmax(input: Tensor, dim: int, *, dtype: _C.dtype | None = None) -> Tensor:
    return _aten.log_softmax(input, dim, dtype)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    return _aten.layer_norm(input, normalized_shape, weight, bias, eps)


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    return _aten.rms_norm(input, normalized_shape, weight, eps)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    return _aten.group_norm(input, num_groups, weight, bias, eps)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    return _aten.batch_norm(
        input, weight, bias, running_mean, running_var, training, momentum, eps, False
    )


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    return _aten.instance_norm(
        input, weight, bias, running_mean, running_var, use_input_stats, momentum, eps, False
    )


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    *,
    mode: str = "mean",
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    modes = ("sum", "mean", "max")
    if mode not in modes:
        raise ValueError(f"mode must be one of {', '.join(modes)}, not {mode!r}")
    if input.ndim != (2 if offsets is None else 1):
        raise ValueError("embedding_bag takes a 1-d input with offsets, or a 2-d input without")
    if offsets is None:
        offsets = _aten.arange(
            0, input.numel(), input.size(1), dtype=input.dtype, device=input.device
        )
        input, include_last_offset = input.reshape(-1), False
        if per_sample_weights is not None:
            per_sample_weights = per_sample_weights.reshape(-1)
    options = modes.index(mode), False, per_sample_weights, include_last_offset, padding_idx
    return _aten.embedding_bag(weight, input, offsets, False, *options)[0]


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    if max_norm is not None:
        raise NotImplementedError("max_norm is not supported: it rewrites the weights in place")
    if padding_idx is None:
        padding_idx = -1
    elif padding_idx < 0:
        padding_idx += len(weight)
    return _aten.embedding(weight, input, padding_idx, scale_grad_by_freq, sparse)


def normalize(
    input: Tensor, p: float = 2.0, dim: int | Sequence[int] = 1, eps: float = 1e-12
) -> Tensor:
    length = _aten.clamp_min(_aten.linalg_vector_norm(input, p, dim, True), eps)
    return _aten.div(input, _aten.expand_as(length, input))
