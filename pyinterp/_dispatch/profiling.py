"""Timing an interpreter's work, by operator and by module."""

from __future__ import annotations

from .. import _C
from .registration import Registration

TYPE_CHECKING = False
if TYPE_CHECKING:
    from os import PathLike
    from typing import Any, Self

_GROUPINGS = ("operator", "module", "both")
_OUTSIDE, _ROOT = "(no module)", "(root)"


class Row:
    """The total for one operator, module, or pair of them.

    `self_seconds` leaves out the operators that it called, so those of all rows add up to the time
    that was profiled. `module` is None outside any, and in rows by operator.
    """

    __slots__ = ("calls", "module", "operator", "seconds", "self_seconds")

    def __init__(self, operator: str | None, module: str | None) -> None:
        self.operator, self.module = operator, module
        self.calls, self.seconds, self.self_seconds = 0, 0.0, 0.0

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in self.__slots__)
        return f"Row({fields})"


class Profile(Registration):
    """What `profile()` returns. It records inside a `with` block, or from `start` to `stop`."""

    def __init__(self) -> None:
        super().__init__("profile", "*", "Profile")
        self._recording = _C.Recording()

    def _start(self) -> None:
        self._on_undo((self._recording.turn, False))
        self._recording.turn(True)
        self._list()

    def start(self) -> Self:
        """Begin to record, or go on after `stop`."""
        return self._start_and_keep()

    stop = _C.Undoable._undo

    def __enter__(self) -> Self:
        super().__enter__()
        return self._start_and_keep()

    @property
    def calls(self) -> int:
        """How many spans it has recorded."""
        return self._recording.count()

    def rows(self, by: str = "operator") -> list[Row]:
        """The totals by "operator", "module" or "both", with the largest `self_seconds` first.

        In rows by module, `seconds` includes the modules inside it.
        """
        if by not in _GROUPINGS:
            raise ValueError(f'by must be "operator", "module" or "both", not {by!r}')
        rows: dict[tuple[str | None, str | None], Row] = {}

        def row_for(operator: str | None, module: str | None) -> Row:
            return rows.setdefault((operator, module), Row(operator, module))

        for name, module, calls, whole, own in self._recording.totals():
            row = row_for(None if by == "module" else name, None if by == "operator" else module)
            row.calls += calls
            row.self_seconds += own / 1e9
            if by == "module":
                for path in _with_parents(module):
                    row_for(None, path).seconds += own / 1e9
            else:
                row.seconds += whole / 1e9
        return sorted(rows.values(), key=lambda row: (-row.self_seconds, -row.seconds))

    def table(self, by: str = "operator", limit: int | None = 20) -> str:
        """The first `limit` of `rows(by)`, as text."""
        rows = self.rows(by)
        total = sum(row.self_seconds for row in rows)
        names = [name for name in ("operator", "module") if by in (name, "both")]
        lines = [[*names, "calls", "self ms", "self %", "total ms"]]
        for row in rows[:limit]:
            labels = {"operator": row.operator or "", "module": _label(row.module)}
            share = 100 * row.self_seconds / total if total else 0
            figures = f"{row.self_seconds * 1e3:.3f}", f"{share:.1f}", f"{row.seconds * 1e3:.3f}"
            lines.append([*(labels[name] for name in names), str(row.calls), *figures])
        hidden = len(rows) - len(rows[:limit])
        footer = f"{total * 1e3:.3f} ms in all" + (f"; {hidden} more rows" if hidden else "")
        return "\n".join([*_align(lines, len(names)), footer])

    def export_chrome_trace(self, path: str | PathLike[str]) -> None:
        """Write the first million spans as JSON, for Perfetto or chrome://tracing."""
        import json
        import os

        spans, process = self._recording.spans(), os.getpid()
        first = min((span[2] for span in spans), default=0)
        name = {"name": f'interpreter "{_C.interpreter_name()}"'}
        events: list[Any] = [{"ph": "M", "name": "process_name", "pid": process, "args": name}]
        for operator, module, start, duration, thread, shared_by in spans:
            details: dict[str, object] = {} if module is None else {"module": module}
            if shared_by > 1:
                details["shared_by"] = shared_by
            times = {"ts": (start - first) / 1e3, "dur": duration / 1e3}
            events.append(
                {
                    "ph": "X",
                    "name": operator,
                    **times,
                    "pid": process,
                    "tid": thread,
                    "args": details,
                }
            )
        trace = {"traceEvents": events, "otherData": {"spans_left_out": self.calls - len(spans)}}
        with open(path, "w", encoding="utf-8") as file:
            file.write(json.dumps(trace))

    def __str__(self) -> str:
        return self.table()


def _with_parents(path: str | None) -> list[str | None]:
    if not path:
        return [path]
    parts = path.split(".")
    return [".".join(parts[:length]) for length in range(len(parts) + 1)]


def _label(module: str | None) -> str:
    return _OUTSIDE if module is None else module or _ROOT


def _align(lines: list[list[str]], text_columns: int) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if i < text_columns else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(line, widths, strict=True))
        )
        for line in lines
    ]


def profile() -> Profile:
    """Time the operators of all this interpreter's threads, in a `with` block.

    It changes no path: fused stretches and batches still run, and are timed as such.
    """
    return Profile()
