"""The short way to replace an operator in one interpreter."""

from .. import _C
from .._ops import find_overload
from .registration import BASE, Registration

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, overload

    from .keys import DispatchKey
    from .registration import Function

_active: set[Override] = set()


class Override(Registration):
    """An active override. Calling it calls the function that it was made from."""

    def __init__(self, op: str, key: DispatchKey | str, function: Function) -> None:
        super().__init__(op, key, function, BASE)
        self.__wrapped__ = function
        self.__name__ = getattr(function, "__name__", op)
        self.__doc__ = function.__doc__
        _active.add(self)

    def _remove(self, reason: str) -> None:
        super()._remove(reason)
        _active.discard(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)


def _name_of(op: object) -> str:
    try:
        return find_overload(op).name()
    except RuntimeError:
        # Only the user's own operators can still be defined later.
        if not isinstance(op, str) or "::" not in op or op.startswith(("aten::", "prims::")):
            raise
        return _C.qualify(op.partition("::")[0], op)


if TYPE_CHECKING:

    @overload
    def override(op: object, *, key: DispatchKey | str = ...) -> Callable[[Function], Override]: ...
    @overload
    def override(op: object, func: Function, *, key: DispatchKey | str = ...) -> Override: ...


def override(
    op: object, func: Function | None = None, *, key: DispatchKey | str = "OverrideCPU"
) -> Any:
    """Replace an operator in this interpreter, until `.remove()` or until the interpreter closes.

    `func(base, *args, **kwargs)` runs in its place. `base` runs what would have run without it,
    and so does returning NotImplemented. Without `func`, this is a decorator.
    """
    name = _name_of(op)

    def register(function: Function) -> Override:
        # Stacked decorators override several operators with one function.
        return Override(
            name, key, function.__wrapped__ if isinstance(function, Override) else function
        )

    return register if func is None else register(func)
