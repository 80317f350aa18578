"""`__torch_dispatch__` on modes and on Tensor subclasses."""

from __future__ import annotations

from .. import _C

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Self


class TorchDispatchMode:
    """Sees every operator that this thread calls in this interpreter, inside a `with` block.

    While `__torch_dispatch__` runs its mode is off, so calling `func` reaches the next mode down.
    """

    def __torch_dispatch__(
        self, func: _C.OpOverload, types: tuple[type, ...], args: Any = (), kwargs: Any = None
    ) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define __torch_dispatch__")

    def __enter__(self) -> Self:
        _C.enter_mode(self)
        return self

    __exit__ = _C.exit_scope


class HiddenModes:
    """Turns this thread's modes off in a `with` block, which gets them, innermost first."""

    def __enter__(self) -> list[Any]:
        hidden = _C.active_modes()[::-1]
        _C.hide_modes(self)
        return hidden

    __exit__ = _C.exit_scope


def _rule(func: _C.OpOverload, owner: type) -> Any:
    """The newest rule that register_torch_dispatch has for the pair, or None."""
    wanted = func.name()
    for name, cls, rule in reversed(list(_C.dispatch_rules.values())):
        if name == wanted and cls is owner:
            return rule
    return None


def _run_rule(
    mode: Any, func: _C.OpOverload, types: tuple[type, ...], args: Any, kwargs: Any
) -> Any:
    """Give a call to a mode, in an interpreter that has used register_torch_dispatch."""
    if rule := _rule(func, type(mode)):
        return rule(mode, func, types, args, kwargs)
    return mode.__torch_dispatch__(func, types, args, kwargs)


def _is_static(cls: type) -> bool:
    owner = next(each for each in cls.__mro__ if "__torch_dispatch__" in vars(each))
    return isinstance(vars(owner)["__torch_dispatch__"], staticmethod)


def _first_instance(cls: type, value: object) -> object:
    if type(value) is cls:
        return value
    if isinstance(value, dict):
        value = list(value.values())
    if not isinstance(value, list | tuple):
        return None
    for item in value:
        found = _first_instance(cls, item)
        if found is not None:
            return found
    return None


def _run_subclasses(func: _C.OpOverload, types: tuple[Any, ...], args: Any, kwargs: Any) -> Any:
    """Offer a call to each class from left to right, but to a subclass before its parent."""
    ordered: list[Any] = []
    for cls in types:
        parents = (i for i, other in enumerate(ordered) if issubclass(cls, other))
        ordered.insert(next(parents, len(ordered)), cls)
    types = tuple(ordered)
    for cls in types:
        rule = _rule(func, cls)
        handler = cls.__torch_dispatch__
        if rule:
            result = rule(cls, func, types, args, kwargs)
        elif hasattr(handler, "__self__") or _is_static(cls):
            result = handler(func, types, args, kwargs)
        else:  # A plain method, which PyTorch calls on the first argument of that class.
            result = handler(_first_instance(cls, (args, kwargs)), func, types, args, kwargs)
        if result is not NotImplemented:
            return result
    return NotImplemented
