"""Gives `_C.Tensor` its methods and operators.

Every interpreter imports this, so whatever is not a plain operator call loads on first use.
"""

from .. import _C
from .._C import Tensor
from .aten_names import LAZY_METHODS, function, method_names, resolve

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CONSTANTS = {
    "requires_grad": False,
    "grad": None,
    "grad_fn": None,
    "is_leaf": True,
    "is_cuda": False,
    "is_sparse": False,
    "is_quantized": False,
    "is_nested": False,
    "layout": _C.strided,
    # Makes `array + tensor` and `numpy.float32(2) * tensor` the tensor's business.
    "__array_priority__": 1000,
}


class _OnFirstUse:
    """Stands in for an attribute of Tensor, and replaces itself with it."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        attribute = resolve(LAZY_METHODS, self.name)
        setattr(Tensor, self.name, attribute)
        return attribute.__get__(instance, owner)


def _install() -> None:
    native = set(vars(Tensor))
    for name in method_names():
        if name not in native and name not in LAZY_METHODS:
            setattr(Tensor, name, function(name))
    for name in LAZY_METHODS:
        setattr(Tensor, name, _OnFirstUse(name))
    for name, value in CONSTANTS.items():
        setattr(Tensor, name, value)


_install()
