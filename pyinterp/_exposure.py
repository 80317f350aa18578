"""Which aten operators are functions and methods, and how those take their arguments."""

from . import _C
from ._ops import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# PyTorch offers an operator as both a function and a method, unless it is listed here.
_NEITHER = """
alias copy elu elu_ gelu gelu_ glu hardsigmoid hardsigmoid_ hardswish hardswish_ hardtanh hardtanh_
leaky_relu leaky_relu_ lift_fresh lift_fresh_copy linear log_sigmoid matrix_H mish mish_ numpy_T
one_hot pad relu6 relu6_ scaled_dot_product_attention silu silu_ slice softplus sym_numel sym_size
sym_storage_offset sym_stride
"""
_FUNCTIONS_ONLY = """
arange cat concat concatenate constant_pad_nd dropout einsum embedding empty empty_like
empty_strided eye fill full full_like hstack layer_norm linspace native_layer_norm ones ones_like
rand rand_like randint randint_like randn randn_like randperm rms_norm rsub scalar_tensor stack
vstack zeros zeros_like
"""
_METHODS_ONLY = """
contiguous expand expand_as index item mT new_empty new_empty_strided new_full new_ones new_zeros
repeat reshape_as to type_as unfold view view_as
"""
_PREFIXES = ("_", "linalg_", "special_")


def homes(**modules: str) -> dict[str, str]:
    return {name: module for module, names in modules.items() for name in names.split()}


TUPLE_RESULTS = "max min sort topk chunk unbind tensor_split split_with_sizes"

# The attributes of Tensor that are written in Python, and the module of each.
LAZY_METHODS = homes(
    _tuple_results=TUPLE_RESULTS,
    _indexing="__getitem__ __setitem__",
    _printing="__repr__",
    _copying="__reduce_ex__ __copy__ __deepcopy__",
    _conversion="numpy __array__ new_tensor",
    _casts="to type cpu bool byte char short int long half bfloat16 float double",
    _methods="""
    T mT data is_cpu is_meta itemsize nbytes is_floating_point is_complex nelement ndimension
    requires_grad_ where split nonzero norm
    __iter__ __reversed__ __contains__ __bool__ __int__ __float__ __index__ __format__
    """,
    _arithmetic="""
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
    return vars(__import__(homes[name], globals(), level=1))[name]


def _public(*excluded: str) -> list[str]:
    hidden = set(" ".join(excluded).split())
    return [name for name in dir(ops.aten) if name not in hidden and not name.startswith(_PREFIXES)]


def method_names() -> list[str]:
    return _public(_NEITHER, _FUNCTIONS_ONLY)


def function_names() -> list[str]:
    return _public(_NEITHER, _METHODS_ONLY)


def function(name: str) -> Any:
    """`aten::name` as a function or a method."""
    return _C.function(getattr(ops.aten, name))


def refuse_gradients(requires_grad: bool) -> None:
    if requires_grad:
        raise RuntimeError("requires_grad cannot be True: pyinterp has no autograd engine")


def prefixed(prefix: str, module: dict[str, Any]) -> tuple[Any, Any]:
    """The `__getattr__` and `__dir__` of a module that offers `aten::<prefix>name` as `name`."""

    def names() -> list[str]:
        return [name.removeprefix(prefix) for name in dir(ops.aten) if name.startswith(prefix)]

    def get(name: str) -> Any:
        if name not in names():
            raise AttributeError(f"module {module['__name__']!r} has no attribute {name!r}")
        return module.setdefault(name, function(prefix + name))

    return get, names
