"""Gives `_C.Tensor` its methods and operators.

Every interpreter imports this, so whatever is not a plain operator call loads on first use.
"""

from __future__ import annotations

from .. import _C
from .._C import Tensor
from .aten_names import LAZY_METHODS, PROPERTIES, function, method_names, resolve

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CONSTANTS = {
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

    def load(self) -> Any:
        attribute = resolve(LAZY_METHODS, self.name)
        setattr(Tensor, self.name, attribute)
        return attribute

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self.load().__get__(instance, owner)


class _PropertyOnFirstUse(_OnFirstUse):
    """Without `__set__`, an assignment before the first read would go to `__dict__`."""

    __slots__ = ()

    def __set__(self, instance: object, value: object) -> None:
        self.load().__set__(instance, value)

    def __delete__(self, instance: object) -> None:
        self.load().__delete__(instance)


def _install() -> None:
    native = set(vars(Tensor))
    for name in method_names():
        if name not in native and name not in LAZY_METHODS:
            setattr(Tensor, name, function(name))
    properties = PROPERTIES.split()
    for name in LAZY_METHODS:
        stand_in = _PropertyOnFirstUse if name in properties else _OnFirstUse
        setattr(Tensor, name, stand_in(name))
    for name, value in CONSTANTS.items():
        setattr(Tensor, name, value)


_install()
