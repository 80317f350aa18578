"""The --tenant option and table printing, which several commands share."""

import argparse
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pyinterp
from pyinterp._errors import UsageError
from pyinterp._tenants.model_cache import model_path
from pyinterp._tenants.tenant import check_name
from pyinterp.recipes._peft import CONFIG

type Keywords = dict[str, Any]  # those of one Tenant


def add_optional_model(
    parser: argparse.ArgumentParser, kinds: str = "a .py or .pt2 file, a model's folder"
) -> None:
    """For a command whose --config may name the model instead."""
    text = f"{kinds}, or its name on Hugging Face"
    parser.add_argument("model", nargs="?", type=model_path, metavar="MODEL", help=text)


def add_tenant_option(parser: argparse.ArgumentParser, required: bool = False) -> None:
    parser.add_argument(
        "--tenant",
        action="append",
        default=[],
        required=required,
        metavar="NAME[=FILE]",
        help="a tenant, with the Python file that registers its overrides, or with the folder of "
        "a PEFT adapter; repeat for each",
    )
    parser.add_argument(
        "--precision",
        action="append",
        default=[],
        metavar="[NAME=]int8|int4|bf16",
        help="run a tenant's matmuls at this precision; with no NAME, every tenant's",
    )


def add_host_torch_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--host-torch",
        action="store_true",
        help="let PyTorch run the operators that pyinterp lacks (it must be installed)",
    )


def host_torch() -> None:
    try:
        pyinterp.host_torch()
    except ImportError as error:
        raise UsageError(f"--host-torch needs PyTorch: {error}") from None


def tenant_keywords(args: argparse.Namespace) -> dict[str, Keywords]:
    """By tenant, the keywords of Tenant that the options of `add_tenant_option` ask for."""
    tenants: dict[str, Keywords] = {}
    for name, path in parse_tenants(args.tenant).items():
        tenants[name] = {} if path is None else {"adapter" if path.is_dir() else "file": path}
    # Those for every tenant come first, so that one for a single tenant wins.
    for option in sorted(args.precision, key=lambda option: "=" in option):
        name, equals, precision = option.rpartition("=")
        if equals and name not in tenants:
            raise UsageError(f"--precision {option}: there is no --tenant {name}")
        if not tenants:
            raise UsageError(f"--precision {option}: name a tenant with --tenant")
        for each in [name] if equals else tenants:
            tenants[each]["precision"] = precision
    return tenants


def parse_tenants(options: Iterable[str]) -> dict[str, Path | None]:
    tenants: dict[str, Path | None] = {}
    for option in options:
        name, equals, file = option.partition("=")
        # Taking a file for a name would run with no overrides, and say nothing.
        if (equals and not file) or (not equals and name.endswith(".py")):
            raise UsageError(f"--tenant {option}: expected NAME or NAME=FILE")
        if check_name(name) in tenants:
            raise UsageError(f"tenant {name!r} is given twice")
        if not equals and os.path.isfile(os.path.join(name, CONFIG)):
            warn(
                f"--tenant {name} is a plain tenant. To give it the adapter in the folder of that "
                f"name, write --tenant {name}={name}"
            )
        tenants[name] = Path(os.path.expanduser(file)) if file else None
    return tenants


def short_site(site: str) -> str:
    """A "file:line" without the directory, which would make a table too wide."""
    return site.rpartition("/")[2]


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths, strict=True)).rstrip(), flush=True)


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)
