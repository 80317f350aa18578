"""Show what each dispatch key runs for an operator, in the base and in each tenant."""

import argparse
import sys

import pyinterp
from pyinterp._errors import UsageError
from pyinterp._tenants import reports
from pyinterp._tenants.explaining import explain, is_mistake_in_arguments
from pyinterp._tenants.tenant import Tenant
from pyinterp.cli._shared import add_tenant_option, print_table, short_site, tenant_keywords

type Table = dict[str, tuple[str, str]]  # key: (source, site)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("op", metavar="OP", help="such as aten::add.Tensor, aten.gelu or gelu")
    add_tenant_option(parser)


def main(args: argparse.Namespace) -> int:
    op = _qualified(args.op)
    columns: list[tuple[str, Table]] = []
    unknown, failed = [], False
    for name, keywords in [("base", {}), *tenant_keywords(args).items()]:
        try:
            tenant = Tenant(None, name, **keywords)
        except Exception as error:
            if is_mistake_in_arguments(error):
                raise
            print(f"tenant {name} failed:\n{explain(error)}\n", file=sys.stderr)
            failed = True
            continue
        with tenant:
            try:
                columns.append((name, tenant.interpreter.call(reports.table, op)))
            except RuntimeError as missing:
                # An operator that one tenant defines does not exist for the others.
                columns.append((name, {}))
                unknown.append(missing)
    if len(unknown) == len(columns):
        raise UsageError(str(unknown[0]))

    base = columns[0][1]
    used = {key for _, table in columns for key in table}
    keys = [key.name for key in reversed(list(pyinterp.DispatchKey)) if key.name in used]
    rows = [[key, *(_cell(table.get(key), base.get(key)) for _, table in columns)] for key in keys]
    print(op)
    print_table([["key", *(name for name, _ in columns)], *rows])
    if any(table != base for _, table in columns):
        print("* differs from the base")
    return int(failed)


def _qualified(op: str) -> str:
    """A name with no namespace is ATen's."""
    first, dot, _ = op.partition(".")
    bare = "::" not in op and (not dot or hasattr(pyinterp.ops.aten, first))
    return f"aten::{op}" if bare else op


def _cell(entry: tuple[str, str] | None, base: tuple[str, str] | None) -> str:
    text = f"{entry[0]} {short_site(entry[1])}" if entry else "-"
    return text if entry == base else f"* {text}"
