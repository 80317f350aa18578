"""What one interpreter has registered, and the list of it all.

An interrupt may land after any call in this file. So each step is given to `_on_undo` before, or
in the same breath as, it is taken, and undoing happens in C++. See csrc/python/undoable.h.
"""

from __future__ import annotations

import sys
from _weakref import ref

from .. import _C
from .keys import DispatchKey, DispatchKeySet

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any, Self

    type Function = Callable[..., Any]
    type Patterns = str | Iterable[str] | None

# What a kernel receives before the operator's arguments, as in Handler::Prefix.
BASE, KEYS, OPERATOR = 1, 2, 4

_listed: dict[int, ref[Registration]] = {}
_kept: dict[int, Removable] = {}
_OWN_MODULES = ("pyinterp.library", "pyinterp._dispatch", "pyinterp._ops", "pyinterp.utils")


def fallthrough_kernel(*args: object, **kwargs: object) -> None:
    """Register this as a kernel or a fallback, and calls skip the key."""
    raise NotImplementedError("fallthrough_kernel marks a key to skip, and cannot be called")


def caller_site() -> tuple[str, int]:
    """The file and line of the nearest caller outside pyinterp's registration code."""
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(_OWN_MODULES):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def warn_at_caller(message: str) -> None:
    import warnings

    warnings.warn_explicit(message, UserWarning, *caller_site())


def as_strings(given: Patterns, argument: str) -> tuple[str, ...]:
    """One string or several, as a tuple. It is empty only for None."""
    if given is None:
        return ()
    several = hasattr(given, "__iter__") and not isinstance(given, str | bytes)
    strings = tuple(given) if several else (given,)
    if not strings:
        raise ValueError(f"{argument} is empty, so it would match no module")
    for each in strings:
        if not isinstance(each, str):
            raise TypeError(f"{argument} takes a str or several, not {type(each).__name__}")
        if "\0" in each:
            raise ValueError(f"{argument} has a null character in {each!r}")
    return tuple(map(str, strings))


def check_callable(function: object, noun: str) -> None:
    if not callable(function):
        raise TypeError(f"{noun} must be callable, and {type(function).__name__} is not")


class Removable(_C.Undoable):
    """Lasts until `remove()`, the end of its `with` block, or its collection."""

    remove = _C.Undoable._undo

    def _start(self) -> None:
        """Put it into effect."""

    def _start_and_keep(self) -> Self:
        """Start it, and keep it from being collected. It is all or nothing.

        Return the result at once. Nothing can interrupt a `return`, so a `with` statement is then
        sure to get it.
        """
        try:
            self._start()
            self._on_undo((_kept.pop, id(self), None))
            _kept[id(self)] = self
        except BaseException:
            self._undo()
            raise
        return self


def kept() -> list[Removable]:
    """All that `_start_and_keep` has started and that is still in effect."""
    return list(_kept.values())


class Group(Removable):
    """Registrations that are removed together."""

    def __init__(self, members: Iterable[_C.Undoable] = ()) -> None:
        try:
            for member in members:
                self._on_undo(member)
        except BaseException:
            self._undo()
            raise


class Registration(Removable):
    """One line of `registrations()`.

    `kind` is "kernel", "fallback", "after", "module" or "profile". `op` is an operator's name, or
    "*" for the kinds that have none. `site` is "file:line". `where` holds the patterns of the
    modules that it is limited to, and `types` the class names of a module override.
    """

    types: tuple[str, ...] = ()
    fallthrough = False
    # Whether one of pyinterp.recipes made it. Those depend only on their arguments, and treat each
    # position alike, which cannot be assumed of a user's handler.
    _is_recipe = False
    _harmless = False
    _handle: _C.Handle

    def __init__(self, kind: str, op: str, key: str, where: tuple[str, ...] = ()) -> None:
        self.kind, self.op, self.key, self.where = kind, op, key, where
        self._file, self._line = caller_site()
        self.site = f"{self._file}:{self._line}"

    def _take(self, add: Callable[..., _C.Handle], *arguments: object) -> None:
        """Own the handle that `add(*arguments)` gives.

        It is made here because a traceback would keep alive one that was passed in.
        """
        self._handle = add(*arguments)
        self._on_undo(self._handle)
        self._list()

    def _list(self) -> None:
        self._on_undo((_listed.pop, id(self), None))
        _listed[id(self)] = ref(self)

    @property
    def calls(self) -> int:
        """How often it has been called."""
        return self._handle.calls

    def _note_success(self) -> None:
        """The model has run to its end, so whatever this did to dtypes and shapes was fine."""
        if not (self._is_recipe or self._harmless):
            self._harmless = self._change() is not None

    def _suspicion(self) -> str | None:
        """A note for a later error, if this changed a dtype or shape and that has never worked."""
        if self._harmless or not (change := self._change()):
            return None
        noun = {"after": "after hook", "module": "module override"}.get(self.kind, "override")
        subject = noun if self.op == "*" else f"{noun} of {self.op}"
        return f"before this, the {subject} at {self.site} {change}; convert its result back"

    def _change(self) -> str | None:
        return getattr(getattr(self, "_handle", None), "change", None)

    def __repr__(self) -> str:
        scope = " in " + ", ".join(self.where + self.types) if self.where or self.types else ""
        return f"<{self.op} on {self.key}{scope} at {self.site}, {self.calls} calls>"

    def __reduce__(self) -> Any:
        # A registration stays home, so another interpreter gets a record of it.
        from types import SimpleNamespace

        names = ("kind", "op", "key", "where", "types", "site", "calls", "fallthrough")
        return SimpleNamespace, ({name: getattr(self, name) for name in names},)


def _with_keyset(function: Function) -> Function:
    keyset = DispatchKeySet.from_raw_repr
    return lambda bits, /, *args, **kwargs: function(keyset(bits), *args, **kwargs)


class PythonKernel(Registration):
    """A function as the kernel of `op`, or as a fallback if that is None."""

    def __init__(
        self,
        op: str | None,
        key: DispatchKey | str,
        function: Function,
        prefix: int = 0,
        *,
        hosted: bool = False,
        where: tuple[str, ...] = (),
    ) -> None:
        check_callable(function, "a kernel")
        super().__init__("kernel" if op else "fallback", op or "*", DispatchKey(key).name, where)
        self.fallthrough = function is fallthrough_kernel
        self._function, self._prefix, self._hosted = function, prefix, hosted

    def _start(self) -> None:
        # From here on the handle holds the function, and lets go of it on removal.
        function = vars(self).pop("_function")
        if self.fallthrough:
            function = None
        elif self._prefix & KEYS:
            function = _with_keyset(function)
        name = self.op if self.kind == "kernel" else None
        slot = self._hosted, self._file, self._line, name, self.key
        self._take(_C.add_kernel, *slot, function, self._prefix, self.where)


class Decorated:
    """A registration that a decorator leaves in a function's place. Calling it calls that."""

    def _wrap(self, function: Function, name: str) -> None:
        self.__wrapped__ = function
        self.__name__ = getattr(function, "__name__", name)
        self.__doc__ = function.__doc__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)


def undecorated(function: Function) -> Function:
    """Lets stacked decorators register one function several times."""
    return function.__wrapped__ if isinstance(function, Decorated) else function


def registrations() -> list[Registration]:
    """This interpreter's kernels, fallbacks, hooks, module overrides and profiles, oldest first."""
    return [found for each in list(_listed.values()) if (found := each()) is not None]
