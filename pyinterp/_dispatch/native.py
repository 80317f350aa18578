"""C++ kernels that this interpreter registers for itself."""

from __future__ import annotations

from .. import _C
from .registration import Group, Registration, as_strings, kept

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .registration import Patterns

    # Whether it is a definition, its operator, key and site, whether it is a fallthrough, whether
    # the patterns apply to it, and its handle.
    type Added = tuple[bool, str, str, str, bool, bool, _C.Handle]


class NativeKernels(Group):
    """The definitions and kernels of one library, or of one of pyinterp's own sets."""

    def __init__(
        self, add: Callable[[str, tuple[str, ...]], list[Added]], source: str, where: Patterns
    ) -> None:
        self._add, self.source, self.where = add, source, as_strings(where, "where")
        self.operators: list[str] = []  # Those that it defines.

    def _start(self) -> None:
        added = self._add(self.source, self.where)
        try:
            for row in added:
                self._adopt(*row)
        finally:
            added.clear()  # A traceback must not keep alive the handles that were not reached.

    def _adopt(
        self,
        is_definition: bool,
        op: str,
        key: str,
        site: str,
        fallthrough: bool,
        scoped: bool,
        handle: _C.Handle,
    ) -> None:
        self._on_undo(handle)
        if is_definition:
            self.operators.append(op.partition("(")[0])
            return
        kind = "kernel" if op else "fallback"
        registration = Registration(kind, op or "*", key, self.where if scoped else ())
        registration.site, registration.fallthrough = site, fallthrough
        self._on_undo(registration)
        registration._take(handle)

    def __repr__(self) -> str:
        return f"<native kernels of {self.source}>"


def override_natively(label: str, where: Patterns = None) -> NativeKernels:
    """Register the kernels that C++ has offered under `label`. See csrc/dispatch/native.h."""
    return NativeKernels(_C.add_offered, label, where)._start_and_keep()


def load_privately(path: str, where: Patterns = None) -> NativeKernels:
    """Apply a library's blocks to this interpreter, unless they are in effect already."""
    kernels = NativeKernels(_C.add_library, path, where)
    for earlier in kept():
        if isinstance(earlier, NativeKernels) and (earlier.source, earlier.where) == (
            path,
            kernels.where,
        ):
            return earlier
    return kernels._start_and_keep()
