"""Prints pyinterp/__init__.pyi from the table of public names. `make stubs` runs it."""

import runpy
from pathlib import Path

TABLE = runpy.run_path(str(Path(__file__).parents[1] / "pyinterp" / "_public.py"))


def stub() -> str:
    lines = [
        "# Generated from _public.py by `make stubs`.",
        "# ruff: noqa: I001",
        "from typing import Any",
        "",
        *(f"from . import {name} as {name}" for name in TABLE["PACKAGES"]),
        *(f"from .{home} import {name} as {name}" for name, home in TABLE["HOMES"].items()),
        "",
        "__version__: str",
        "",
        "def __getattr__(name: str) -> Any: ...",
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    print(stub())
