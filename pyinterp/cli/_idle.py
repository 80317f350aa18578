"""Warnings of overrides that never fired, with a guess at what was meant."""

import difflib
from collections.abc import Callable, Iterable, Mapping, Sequence

from pyinterp import _C
from pyinterp._tenants.records import RegistrationRecord, never_fired
from pyinterp.cli._shared import short_site, warn

# Operators that do the same job under names that do not look alike.
_FAMILIES = (
    {"addmm", "baddbmm", "bmm", "linear", "matmul", "mm"},
    {"softmax", "safe_softmax", "scaled_dot_product_attention"},
    {"gelu", "relu", "silu"},
)


def warn_of_idle_overrides(
    registrations: Mapping[str, Sequence[RegistrationRecord]],
    operators_run: Callable[[], Mapping[str, list[str]]],
) -> None:
    """`registrations` is by tenant. `operators_run` is called only if there is a warning."""
    idle = [
        (name, record)
        for name, records in registrations.items()
        for record in records
        if never_fired(record)
    ]
    ran = operators_run() if idle else {}
    for name, record in idle:
        op = "a module" if record.kind == "module" else record.op
        subject = f"tenant {name}: the override of {op} at {short_site(record.site)}"
        warn(f"{subject} never fired{_hint(record, ran)}")


def _hint(record: RegistrationRecord, ran: Mapping[str, list[str]]) -> str:
    """`ran` has the operators that the base ran, each with the modules in which it did."""
    if record.kind == "module":
        return ""
    if not record.where:
        related = [] if record.op in ran else related_operators(record.op, ran)
        return f"; the model does run {', '.join(related)}" if related else ""
    there = [
        op
        for op, paths in ran.items()
        if any(_C.pattern_matches(each, path, True) for each in record.where for path in paths)
    ]
    scope = f" in where={_some([repr(pattern) for pattern in record.where])}"
    if record.op in there or not there:
        return scope
    return f"{scope}; there the model runs {_some(related_operators(record.op, there) or there)}"


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def related_operators(op: str, ran: Iterable[str]) -> list[str]:
    """Those of `ran` that someone who overrode `op` may have meant, from the closest kind."""

    def stem(name: str) -> str:
        return name.rpartition("::")[2].partition(".")[0].strip("_").removeprefix("native_")

    others = [name for name in ran if name != op]
    family = {member for family in _FAMILIES if stem(op) in family for member in family}
    alike = difflib.get_close_matches(stem(op), set(map(stem, others)), cutoff=0.7)
    for stems in ([stem(op)], family, alike):
        if found := [name for name in others if stem(name) in stems]:
            return found
    return []
