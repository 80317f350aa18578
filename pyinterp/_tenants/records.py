"""What the main interpreter knows of a tenant's registrations."""

from typing import NamedTuple

from pyinterp.recipes import _adapter


class RegistrationRecord(NamedTuple):
    """As in `pyinterp.registrations()`. Those that one line made for other modules are one."""

    op: str
    key: str
    site: str
    fallthrough: bool
    kind: str
    where: tuple[str, ...]
    types: tuple[str, ...]
    calls: int


def is_of_adapter(record: RegistrationRecord) -> bool:
    return record.site.startswith(f"{_adapter.__file__}:")


def is_of_precision(record: RegistrationRecord) -> bool:
    """A precision is the only registration whose site is among the built-in kernels."""
    return "csrc/kernels/" in record.site


def never_fired(record: RegistrationRecord) -> bool:
    # A fallthrough is never called, and a shape function has no part in a run on data.
    is_excused = record.fallthrough or "Meta" in record.key
    # A precision covers every kind of matmul, whichever the model has.
    return not (record.calls or is_excused or is_of_precision(record))
