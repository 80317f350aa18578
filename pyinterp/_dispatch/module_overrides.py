"""Replacing a whole module in one interpreter."""

from __future__ import annotations

from .. import _C
from .registration import Decorated, Registration, as_strings, check_callable, undecorated

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, overload

    from .registration import Function, Patterns


class ModuleOverride(Registration, Decorated):
    """An active module override. Calling it calls the function that it was made from."""

    def __init__(self, function: Function, where: tuple[str, ...], types: tuple[str, ...]) -> None:
        check_callable(function, "a module override")
        super().__init__("module", "*", "Module", where)
        self.types = types
        self._wrap(function, "module override")

    def _start(self) -> None:
        site = self._file, self._line
        self._take(_C.add_module_override, *site, self.__wrapped__, self.where, self.types)


if TYPE_CHECKING:

    @overload
    def override_module(
        where: Patterns = ..., *, type: Patterns = ...
    ) -> Callable[[Function], ModuleOverride]: ...
    @overload
    def override_module(
        where: Patterns = ..., func: Function = ..., *, type: Patterns = ...
    ) -> ModuleOverride: ...


def override_module(
    where: Patterns = None, func: Function | None = None, *, type: Patterns = None
) -> Any:
    """Replace modules in this interpreter, until `.remove()` or until the interpreter closes.

    `where` has fnmatch patterns on their paths, and `type` the names of their classes. Given both,
    a module must match both. `func(base, *inputs)` returns the module's output, or a tuple if it
    has several. `base(*inputs)` runs the original, and so does returning NotImplemented. Without
    `func`, this is a decorator.
    """
    if callable(where) or (where is None and type is None):
        raise TypeError(
            'override_module needs a path or a class name, as in override_module("*.mlp") or '
            'override_module(type="LlamaRMSNorm")'
        )
    patterns, types = as_strings(where, "where"), as_strings(type, "type")

    def register(function: Function) -> ModuleOverride:
        return ModuleOverride(undecorated(function), patterns, types)._start_and_keep()

    return register if func is None else register(func)


def call_as_module(function: Function, args: Any, kwargs: Any, depth: int = 0) -> Any:
    """Call `function` under the current module's overrides, but for the newest `depth` of them."""
    found = _C.module_override(depth)
    if found is None:
        if depth:
            return _C.call_as_handler(False, function, args, kwargs)
        return function(*args, **kwargs)
    override, description = found

    def base(*args: Any, **kwargs: Any) -> Any:
        return call_as_module(function, args, kwargs, depth + 1)

    try:
        result = _C.call_as_handler(True, override, (base, *args), kwargs)
    except BaseException as error:
        _C.raise_from_override(error, description)
    return base(*args, **kwargs) if result is NotImplemented else result
