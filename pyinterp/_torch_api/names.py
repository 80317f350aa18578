"""The PyTorch-shaped names of the package, each made on first use."""

from __future__ import annotations

from .. import _C
from .._tensor.aten_names import TUPLE_RESULTS, function, function_names, homes, resolve

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HOMES = homes(
    "pyinterp._tensor",
    tuple_results=TUPLE_RESULTS,
    conversion="tensor as_tensor from_numpy frombuffer",
    printing="set_printoptions",
    composed_methods="is_floating_point is_complex nonzero norm unique unique_consecutive stft",
) | homes(
    "pyinterp._torch_api",
    dtype_info="finfo iinfo",
    python_functions="""
    is_tensor numel get_default_dtype split einsum meshgrid broadcast_tensors
    atleast_1d atleast_2d cdist tensordot
    """,
)
_SUBMODULES = ("fft", "linalg", "nn", "overrides", "special", "testing", "types")
_CONSTANTS = {
    "short": _C.int16,
    "int": _C.int32,
    "long": _C.int64,
    "half": _C.float16,
    "float": _C.float32,
    "double": _C.float64,
    "cfloat": _C.complex64,
    "inf": float("inf"),
    "nan": float("nan"),
    "pi": 3.141592653589793,
    "e": 2.718281828459045,
    "newaxis": None,
}


def lookup(name: str) -> Any:
    if name in _HOMES:
        return resolve(_HOMES, name)
    if name in _SUBMODULES:
        return __import__(name, globals(), level=2)
    if name in _CONSTANTS:
        return _CONSTANTS[name]
    if name in function_names():
        return function(name)
    raise AttributeError(f"module 'pyinterp' has no attribute {name!r}")


def names() -> list[str]:
    return sorted({*_HOMES, *_SUBMODULES, *_CONSTANTS, *function_names()})
