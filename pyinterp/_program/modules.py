"""What `Program.modules` lists."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class ProgramModule:
    """A module of the model that a program was made from.

    `inputs` and `outputs` name the values, as in `Program.code`, that an override of the module
    takes and gives at its first call. `obstacle` says why it cannot be overridden, or is None.
    """

    __slots__ = ("inputs", "obstacle", "outputs", "parent", "path", "type")

    def __init__(
        self,
        path: str,
        type: str,
        parent: str | None,
        inputs: tuple[str, ...],
        outputs: tuple[str, ...],
        obstacle: str | None,
    ) -> None:
        self.path, self.type, self.parent = path, type, parent
        self.inputs, self.outputs, self.obstacle = inputs, outputs, obstacle

    def __repr__(self) -> str:
        return f"ProgramModule(path={self.path!r}, type={self.type!r})"


def distinct_modules(calls: list[Any]) -> tuple[ProgramModule, ...]:
    """One for each path. It has an obstacle if any of its calls has."""
    modules: dict[str, ProgramModule] = {}
    for fields in calls:
        call = ProgramModule(*fields)
        first = modules.setdefault(call.path, call)
        first.obstacle = first.obstacle or call.obstacle
    return tuple(modules.values())
