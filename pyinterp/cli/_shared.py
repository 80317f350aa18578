"""The --tenant option and table printing, which several commands share."""

import argparse
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from pyinterp._tenants.model import UsageError
from pyinterp._tenants.tenant import check_name


def add_tenant_option(parser: argparse.ArgumentParser, required: bool = False) -> None:
    parser.add_argument(
        "--tenant",
        action="append",
        default=[],
        required=required,
        metavar="NAME[=FILE]",
        help="a tenant, with the Python file that registers its overrides; repeat for each",
    )


def parse_tenants(options: Iterable[str]) -> dict[str, Path | None]:
    tenants: dict[str, Path | None] = {}
    for option in options:
        name, equals, file = option.partition("=")
        # Taking a file for a name would run with no overrides, and say nothing.
        if (equals and not file) or (not equals and name.endswith(".py")):
            raise UsageError(f"--tenant {option}: expected NAME or NAME=FILE")
        if check_name(name) in tenants:
            raise UsageError(f"tenant {name!r} is given twice")
        tenants[name] = Path(os.path.expanduser(file)) if file else None
    return tenants


def short_site(site: str) -> str:
    """A "file:line" without the directory, which would make a table too wide."""
    return site.rpartition("/")[2]


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths, strict=True)).rstrip(), flush=True)
