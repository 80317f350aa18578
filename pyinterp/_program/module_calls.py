"""Numbers the calls of modules in a graph, as the description lists them."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .description import ModuleCall

    # The modules around a node, from the outermost. For each: a key that tells one call of the
    # module from the next, its path and its class.
    Stack = tuple[tuple[Any, str, str], ...]

MAX_DEPTH = 128


class ModuleCalls:
    def __init__(self) -> None:
        self.calls: list[ModuleCall] = []
        self._indices: dict[tuple[int | None, Any, str], int] = {}

    def index(self, stack: Stack) -> int | None:
        """That of the innermost call. It adds the calls that are new."""
        if len(stack) > MAX_DEPTH:
            raise ValueError(f"modules are nested more than {MAX_DEPTH} deep")
        index = None
        for key, path, kind in stack:
            identity = (index, key, path)
            if identity not in self._indices:
                self._indices[identity] = len(self.calls)
                self.calls.append({"path": path, "type": kind, "parent": index})
            index = self._indices[identity]
        return index


def common_start(first: Stack, second: Stack) -> Stack:
    for depth, (ours, theirs) in enumerate(zip(first, second, strict=False)):
        if ours != theirs:
            return first[:depth]
    return first[: len(second)]
