"""The short ways to change an operator in one interpreter: replace it, or follow it."""

from __future__ import annotations

from .. import _C
from .._ops import find_overload
from .registration import (
    BASE,
    Decorated,
    PythonKernel,
    Registration,
    as_strings,
    check_callable,
    undecorated,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, overload

    from .keys import DispatchKey
    from .registration import Function, Patterns


class Override(PythonKernel, Decorated):
    """An active override. Calling it calls the function that it was made from."""

    def __init__(
        self, op: str, key: DispatchKey | str, function: Function, where: tuple[str, ...]
    ) -> None:
        super().__init__(op, key, function, BASE, where=where)
        self._wrap(function, op)


class AfterHook(Registration, Decorated):
    """An active `after` hook. Calling it calls the function that it was made from."""

    def __init__(self, op: str, function: Function, where: tuple[str, ...]) -> None:
        check_callable(function, "a hook")
        super().__init__("after", op, "After", where)
        self._wrap(function, op)

    def _start(self) -> None:
        self._take(_C.add_after_hook, self._file, self._line, self.op, self.__wrapped__, self.where)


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
    def override(
        op: object, *, key: DispatchKey | str = ..., where: Patterns = ...
    ) -> Callable[[Function], Override]: ...
    @overload
    def override(
        op: object, func: Function, *, key: DispatchKey | str = ..., where: Patterns = ...
    ) -> Override: ...


def override(
    op: object,
    func: Function | None = None,
    *,
    key: DispatchKey | str = "OverrideCPU",
    where: Patterns = None,
) -> Any:
    """Replace an operator in this interpreter, until `.remove()` or until the interpreter closes.

    `func(base, *args, **kwargs)` runs in its place. `base` runs what would have run without it,
    and so does returning NotImplemented. Without `func`, this is a decorator.

    `where` limits it to the modules whose paths match one of its fnmatch patterns, and to all that
    is inside them.
    """
    name, patterns = _name_of(op), as_strings(where, "where")

    def register(function: Function) -> Override:
        return Override(name, key, undecorated(function), patterns)._start_and_keep()

    return register if func is None else register(func)


if TYPE_CHECKING:

    @overload
    def after(op: object, *, where: Patterns = ...) -> Callable[[Function], AfterHook]: ...
    @overload
    def after(op: object, func: Function, *, where: Patterns = ...) -> AfterHook: ...


def after(op: object, func: Function | None = None, *, where: Patterns = None) -> Any:
    """Follow an operator's calls on the CPU with `func(result, *args, **kwargs)`.

    What it returns replaces the result, unless that is None. Hooks run after all overrides, oldest
    first, and not for the calls that a hook makes. The rest is as for `override`.
    """
    name, patterns = _name_of(op), as_strings(where, "where")

    def register(function: Function) -> AfterHook:
        return AfterHook(name, undecorated(function), patterns)._start_and_keep()

    return register if func is None else register(func)
