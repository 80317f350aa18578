"""`__torch_dispatch__` on modes and on Tensor subclasses."""

from .. import _C

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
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
        _C.push_mode(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _C.pop_mode()


def _rule(func: _C.OpOverload, owner: type) -> Callable[..., Any] | None:
    rules = _C.dispatch_rules.get((func.name(), owner))
    return rules[-1] if rules else None


def _run_rule(
    mode: Any, func: _C.OpOverload, types: tuple[type, ...], args: Any, kwargs: Any
) -> Any:
    """Give a call to a mode, in an interpreter that has used register_torch_dispatch."""
    if rule := _rule(func, type(mode)):
        return rule(mode, func, types, args, kwargs)
    return mode.__torch_dispatch__(func, types, args, kwargs)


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
        elif hasattr(handler, "__self__"):
            result = handler(func, types, args, kwargs)
        else:
            raise TypeError(f"{cls.__name__}.__torch_dispatch__ must be a classmethod")
        if result is not NotImplemented:
            return result
    return NotImplemented
