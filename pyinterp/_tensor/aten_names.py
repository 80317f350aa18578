"""Which aten operators are functions and methods, and how those take their arguments."""

from __future__ import annotations

from .. import _C
from .._ops import extends, ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# PyTorch offers an operator as both a function and a method, unless it is listed here.
_NEITHER = """
adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool2d adaptive_max_pool3d alias avg_pool2d
avg_pool3d col2im copy cross_entropy_loss elu elu_ fake_quantize_per_channel_affine_cachemask
fake_quantize_per_tensor_affine_cachemask gelu gelu_ glu hardsigmoid hardsigmoid_ hardswish
hardswish_ hardtanh hardtanh_ im2col leaky_relu leaky_relu_ lift_fresh lift_fresh_copy linear
log_sigmoid log_sigmoid_forward max_pool2d_with_indices max_pool3d_with_indices mish mish_ mse_loss
nonzero_numpy numpy_T one_hot pad reflection_pad1d reflection_pad2d reflection_pad3d relu6 relu6_
replication_pad1d replication_pad2d replication_pad3d scaled_dot_product_attention silu silu_ slice
softplus softshrink sym_is_contiguous sym_numel sym_size sym_storage_offset sym_stride
unfold_backward unique_dim upsample_bicubic2d upsample_bilinear2d
upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_trilinear3d
"""
_FUNCTIONS_ONLY = """
adaptive_avg_pool1d adaptive_max_pool1d affine_grid_generator alpha_dropout alpha_dropout_ arange
atleast_1d atleast_2d avg_pool1d bartlett_window batch_norm bilinear blackman_window
broadcast_tensors bucketize can_cast cat cdist celu celu_ channel_shuffle complex concat concatenate
constant_pad_nd conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution
cosine_similarity diagonal_copy dropout dropout_ einsum embedding embedding_bag empty empty_like
empty_permuted empty_strided eye fake_quantize_per_channel_affine fake_quantize_per_tensor_affine
feature_alpha_dropout feature_alpha_dropout_ feature_dropout feature_dropout_ fill full full_like
grid_sampler grid_sampler_2d group_norm gru gru_cell hamming_window hann_window hstack instance_norm
isin layer_norm linspace logspace lstm lstm_cell max_pool1d max_pool1d_with_indices max_pool2d
max_pool3d meshgrid native_batch_norm native_dropout native_group_norm native_layer_norm normal ones
ones_like pairwise_distance pdist pixel_shuffle pixel_unshuffle polar promote_types rand rand_like
randint randint_like randn randn_like randperm result_type rms_norm rnn_relu rnn_relu_cell rnn_tanh
rnn_tanh_cell rsub scalar_tensor searchsorted selu selu_ stack std_mean sym_constrain_range
sym_constrain_range_for_size tensordot threshold threshold_ tril_indices triu_indices var_mean
view_as_complex view_as_real vstack zeros zeros_like
"""
_METHODS_ONLY = """
absolute_ add_ addcdiv_ addcmul_ addmm_ arctan2_ atan2_ baddbmm_ bernoulli_ bitwise_and_
bitwise_left_shift_ bitwise_not_ bitwise_or_ bitwise_right_shift_ bitwise_xor_ contiguous copy_
copysign_ cumprod_ cumsum_ div_ divide_ eq_ erfinv_ expand expand_as exponential_ floor_divide_
fmod_ ge_ greater_ greater_equal_ gt_ hypot_ index index_add_ index_copy_ index_fill_ item le_ lerp_
less_ less_equal_ lgamma_ logical_and_ logical_not_ logical_or_ logical_xor_ lt_ mT masked_fill_
masked_scatter_ mul_ multiply_ ne_ new_empty new_empty_strided new_full new_ones new_zeros
nextafter_ normal_ not_equal_ pow_ random_ remainder_ repeat reshape_as scatter_ scatter_add_
scatter_reduce_ sgn_ sign_ sub_ subtract_ to tril_ triu_ true_divide_ type_as unfold uniform_ view
view_as
"""
_PREFIXES = ("_", "fft_", "linalg_", "special_")


def homes(package: str, **modules: str) -> dict[str, str]:
    """For each name, the module of `package` that defines it."""
    return {
        name: f"{package}.{module}" for module, names in modules.items() for name in names.split()
    }


TUPLE_RESULTS = """
max min median sort topk cummax cummin aminmax chunk unbind tensor_split split_with_sizes
"""

PROPERTIES = "T mT data real imag requires_grad is_cpu is_meta itemsize nbytes"

# The attributes of Tensor that are written in Python, and the module of each.
LAZY_METHODS = homes(
    "pyinterp._tensor",
    tuple_results=TUPLE_RESULTS,
    indexing="__getitem__ __setitem__ __delitem__",
    printing="__repr__",
    copying="__reduce_ex__ __copy__ __deepcopy__",
    conversion="numpy __array__ new_tensor",
    casts="to type cpu bool byte char short int long half bfloat16 float double cfloat",
    storage="untyped_storage",
    composed_methods=f"""
    {PROPERTIES} is_floating_point is_complex nelement ndimension
    requires_grad_ where split nonzero norm unique unique_consecutive stft
    __iter__ __reversed__ __contains__ __bool__ __int__ __float__ __complex__ __index__ __format__
    """,
    python_operators="""
    __add__ __radd__ __iadd__ __sub__ __rsub__ __isub__ __mul__ __rmul__ __imul__
    __truediv__ __rtruediv__ __itruediv__ __floordiv__ __rfloordiv__ __ifloordiv__
    __mod__ __rmod__ __imod__ __pow__ __rpow__ __ipow__ __matmul__ __rmatmul__
    __and__ __rand__ __iand__ __or__ __ror__ __ior__ __xor__ __rxor__ __ixor__
    __lshift__ __rlshift__ __ilshift__ __rshift__ __rrshift__ __irshift__
    __eq__ __ne__ __lt__ __le__ __gt__ __ge__ __neg__ __pos__ __abs__ __invert__
    """,
)


def resolve(homes: dict[str, str], name: str) -> Any:
    """Imports the module that `homes` gives for `name`, and takes the attribute from it."""
    return vars(__import__(homes[name], fromlist=["_"]))[name]


def _public(*excluded: str) -> list[str]:
    hidden = set(" ".join(excluded).split())
    return [name for name in dir(ops.aten) if name not in hidden and not name.startswith(_PREFIXES)]


def method_names() -> list[str]:
    return _public(_NEITHER, _FUNCTIONS_ONLY)


def function_names() -> list[str]:
    return _public(_NEITHER, _METHODS_ONLY)


def function(name: str) -> Any:
    """`aten::name` as a function or a method. Python runs only for a call that fits no overload."""
    return _C.function(getattr(ops.aten, name), _respell)


@extends(_C.function)
class _Function:
    def __reduce__(self: Any) -> Any:
        return function, (self.__name__,)


def _respell(packet: _C.OpOverloadPacket, /, *args: Any, **kwargs: Any) -> Any:
    from .keywords import respell

    return _C.function(packet)(*args, **respell(packet, kwargs))


def prefixed(prefix: str, module: dict[str, Any]) -> tuple[Any, Any]:
    """The `__getattr__` and `__dir__` of a module that offers `aten::<prefix>name` as `name`."""

    def names() -> list[str]:
        return [name.removeprefix(prefix) for name in dir(ops.aten) if name.startswith(prefix)]

    def get(name: str) -> Any:
        if name not in names():
            raise AttributeError(f"module {module['__name__']!r} has no attribute {name!r}")
        return module.setdefault(name, function(prefix + name))

    return get, names
