"""One kernel or fallback of this interpreter, and the list of them all."""

import sys
from _weakref import ref

from .. import _C
from .keys import DispatchKey, DispatchKeySet

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Self

    type Function = Callable[..., Any]

# What a kernel receives before the operator's arguments, as in Handler::Prefix.
BASE, KEYS, OPERATOR = 1, 2, 4

_live: dict[int, ref[Registration]] = {}


def fallthrough_kernel(*args: object, **kwargs: object) -> None:
    """Register this as a kernel or a fallback, and calls skip the key."""
    raise NotImplementedError("fallthrough_kernel marks a key to skip, and cannot be called")


def caller_site() -> tuple[str, int]:
    """The file and line of the nearest caller outside pyinterp's registration code."""
    frame = sys._getframe(1)
    own = ("pyinterp.library", "pyinterp._dispatch.override", __name__)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(own):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def _with_keyset(function: Function) -> Function:
    keyset = DispatchKeySet.from_raw_repr
    return lambda bits, /, *args, **kwargs: function(keyset(bits), *args, **kwargs)


class Registration:
    """`op` is an operator's name, or "*" for a fallback, and `site` is "file:line"."""

    def __init__(
        self,
        op: str | None,
        key: DispatchKey | str,
        function: Function,
        prefix: int = 0,
        *,
        hosted: bool = False,
    ) -> None:
        if not callable(function):
            raise TypeError(f"a kernel must be callable, and {type(function).__name__} is not")
        file, line = caller_site()
        self.op, self.key, self.site = op or "*", DispatchKey(key).name, f"{file}:{line}"
        self.fallthrough = function is fallthrough_kernel
        kernel = _with_keyset(function) if prefix & KEYS else function
        self._handle = _C.add_kernel(
            hosted, file, line, op, self.key, None if self.fallthrough else kernel, prefix
        )
        forget, number = _live.pop, id(self)
        _live[number] = ref(self, lambda _: forget(number, None))

    @property
    def calls(self) -> int:
        """How often the kernel has been called."""
        return self._handle.calls

    def remove(self) -> None:
        """Undo it. Calls that are in the kernel finish, and removing again does nothing."""
        self._remove("")

    def _remove(self, reason: str) -> None:
        self._handle.remove(reason)
        _live.pop(id(self), None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def __repr__(self) -> str:
        return f"<{self.op} on {self.key} at {self.site}, {self.calls} calls>"

    def __reduce__(self) -> Any:
        # A registration stays home, so another interpreter gets a record of it.
        from types import SimpleNamespace

        names = ("op", "key", "site", "calls", "fallthrough")
        return SimpleNamespace, ({name: getattr(self, name) for name in names},)


def registrations() -> list[Registration]:
    """This interpreter's kernels and fallbacks, oldest first."""
    return [found for each in list(_live.values()) if (found := each()) is not None]
