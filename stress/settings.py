"""The options that pytest, the child processes and the C++ host share."""

import argparse
import dataclasses
import os
from collections.abc import Callable
from typing import Self


def _at_least(least: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        value = float(text)  # So that 1e8 is allowed.
        if not (value.is_integer() and value >= least):
            raise argparse.ArgumentTypeError(f"expected a whole number from {least}, not {text}")
        return int(value)

    return number


@dataclasses.dataclass(frozen=True)
class Settings:
    interpreters: int
    threads: int
    duration: int
    seed: int
    calls: int
    cycles: int

    @classmethod
    def parsed(cls, options: argparse.Namespace) -> Self:
        return cls(*(getattr(options, field.name) for field in dataclasses.fields(cls)))

    def arguments(self) -> list[str]:
        return [f"--{name}={value}" for name, value in dataclasses.asdict(self).items()]


def add_options(add: Callable[..., object]) -> None:
    """`add` is argparse's add_argument or pytest's addoption."""
    for name, least, default, text in [
        ("interpreters", 2, 4, "interpreters alive at once"),
        ("threads", 1, 4, "threads in each role"),
        ("duration", 0, 5, "the least seconds that each scenario runs"),
        ("seed", 0, int.from_bytes(os.urandom(3)), "fixes each worker's choices"),
        ("calls", 0, 0, "go on until this many results are checked"),
        ("cycles", 0, 0, "go on until this many interpreters are created and closed"),
    ]:
        shown = "random" if name == "seed" else default
        help = f"{text} (default: {shown})"
        add(f"--{name}", type=_at_least(least), default=default, metavar="N", help=help)
