"""What each key runs for an operator."""

from .. import _C
from .._ops import find_overload


class TableEntry:
    """`source` is the key that it was registered on, or "fallback"; `site` is "file:line"."""

    __slots__ = ("fallthrough", "site", "source")

    def __init__(self, source: str, site: str, fallthrough: bool) -> None:
        self.source, self.site, self.fallthrough = source, site, fallthrough

    def __repr__(self) -> str:
        return f"TableEntry({self.source!r}, {self.site!r}, fallthrough={self.fallthrough})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TableEntry) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))


def dispatch_table(op: object) -> dict[str, TableEntry]:
    """This interpreter's table for an operator, highest key first, without empty keys."""
    return {row[0]: TableEntry(*row[1:]) for row in _C.dispatch_table(find_overload(op))}
