"""The `pyinterp` command.

Each subcommand is a module here with `add_arguments(parser)` and `main(args) -> int`. The first
line of its docstring is its help.
"""

import argparse
import importlib
import sys
from collections.abc import Sequence

import pyinterp
from pyinterp._tenants.model import UsageError

COMMANDS = (
    "run",
    "generate",
    "compare",
    "stress",
    "demo",
    "export",
    "inspect",
    "table",
    "serve",
    "config",
)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="pyinterp",
        description="Run one model in many interpreters, each with its own operator overrides.",
    )
    parser.add_argument("--version", action="version", version=f"pyinterp {pyinterp.__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        summary = str(module.__doc__).partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(main=module.main)
    argv = list(sys.argv[1:] if argv is None else argv)
    args = parser.parse_args(argv, argparse.Namespace(argv=argv))
    try:
        return int(args.main(args))
    except KeyboardInterrupt:
        return 130
    except UsageError as error:
        message = str(error)
    except OSError as error:
        if error.filename is None:
            raise
        message = f"{error.filename}: {error.strerror}"
    print(f"pyinterp {args.command}: error: {message}", file=sys.stderr)
    return 2
