"""C++ kernels that this interpreter registers for itself."""

from __future__ import annotations

from .. import _C
from .registration import Group, Registration, as_strings, kept

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .registration import Patterns

    # A kernel's operator, key and site, whether it is a fallthrough, whether the patterns apply to
    # it, and its handle.
    type Added = tuple[str, str, str, bool, bool, _C.Handle]
    type Adder = Callable[[_C.Undoable, str, tuple[str, ...]], list[Added]]


class NativeKernels(Group):
    """The definitions and kernels of one library, or of one of pyinterp's own sets."""

    def __init__(self, add: Adder, source: str, where: Patterns) -> None:
        self._add, self.source, self.where = add, source, as_strings(where, "where")
        self.name: str | None = None

    def _start(self) -> None:
        for op, key, site, fallthrough, scoped, handle in self._add(self, self.source, self.where):
            kind = "kernel" if op else "fallback"
            registration = Registration(kind, op or "*", key, self.where if scoped else ())
            registration.site, registration.fallthrough = site, fallthrough
            registration._handle = handle
            registration._is_recipe = self._add is _C.add_offered
            self._on_undo(registration)
            registration._on_undo(handle)
            registration._list()

    def __repr__(self) -> str:
        return f"<native kernels of {self.source}>"


def override_natively(label: str, where: Patterns = None) -> NativeKernels:
    """Register the kernels that C++ has offered under `label`. See csrc/dispatch/native.h."""
    return NativeKernels(_C.add_offered, label, where)._start_and_keep()


def load_privately(path: str, where: Patterns = None, name: str | None = None) -> NativeKernels:
    """Apply a library's blocks to this interpreter, unless they are in effect already.

    It replaces any other library that was loaded under `name`.
    """
    kernels = NativeKernels(_C.add_library, path, where)
    kernels.name = name
    for earlier in kept():
        if not isinstance(earlier, NativeKernels):
            continue
        if earlier.source == path and earlier.where == kernels.where:
            return earlier
        if name is not None and earlier.name == name:
            earlier.remove()
    return kernels._start_and_keep()
