"""What serve/_pool.py still calls. It goes with that file."""

from typing import Any

from . import inside

type Calls = dict[tuple[str, str, str, bool], int]
_reported: Calls = {}


def forward(inputs: Any) -> tuple[Any, float, Calls]:
    return inside.forward(inputs), 0, new_calls()


def new_calls() -> Calls:
    global _reported
    before, _reported = _reported, inside._calls()
    return {row: max(calls - before.get(row, 0), 0) for row, calls in _reported.items()}
