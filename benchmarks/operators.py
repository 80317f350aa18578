"""The operators on small and large inputs, beside PyTorch on one thread.

`python -m benchmarks.operators [PATTERN]` lists every case that a regular expression finds, the
worst first. Times are the thread's CPU time, so other work on the machine matters little.
"""

import argparse
import re
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass

import pyinterp

from ._operator_cases import CASES, VIEWS, inputs
from .harness import CannotRunError, Result, best_of, installed, timer

SIZES = {"large": (512, 1024), "small": (8, 16)}
FLOAT_INPUTS = re.compile(r"\b(x|p|big|out|row|few|signal|image|deep|volume|heads|dtype)\b")
WORST_ALLOWED = 1.5


@dataclass(frozen=True)
class Timing:
    case: str
    ours: float
    pytorch: float

    @property
    def ratio(self) -> float:
        return self.ours / self.pytorch


def statements(size: str, dtype: str, pattern: str) -> Iterator[str]:
    for case in CASES + VIEWS * (size == "small"):
        if re.search(pattern, case) and (dtype == "float32" or FLOAT_INPUTS.search(case)):
            yield from dict.fromkeys(re.sub(r"\bd\b", dim, case) for dim in "01")


def measure(size: str, pattern: str = "") -> list[Timing]:
    """The timings of the cases that PyTorch can run, the worst first."""
    if not installed("torch"):
        raise CannotRunError("PyTorch is not installed")
    import torch

    torch.set_num_threads(1)
    pyinterp.set_num_threads(1)
    seconds = 0.002 if size == "large" else 0.0005
    timings = []
    for dtype in ("float32", "bfloat16"):
        ours, theirs = (inputs(library, dtype, *SIZES[size]) for library in (pyinterp, torch))
        for statement in statements(size, dtype, pattern):
            try:
                peer = timer(statement, seconds, time.thread_time, **theirs)
            except RuntimeError:
                if dtype == "float32":
                    raise
                continue  # PyTorch has no kernel for bfloat16.
            own = timer(statement, seconds, time.thread_time, **ours)
            cost = best_of({"ours": own, "pytorch": peer}, rounds=3)
            timings.append(Timing(f"{statement}, {dtype}", **cost))
    return sorted(timings, key=lambda timing: -timing.ratio)


def mean_ratio(timings: list[Timing]) -> float:
    return statistics.geometric_mean(timing.ratio for timing in timings)


def run() -> Iterator[Result]:
    for size in SIZES:
        timings = measure(size)
        target = 0.75 if size == "large" else None
        case = f"{len(timings)} {size} cases, geometric mean"
        yield Result(case, mean_ratio(timings), "x PyTorch", at_most=target)
        for timing in timings:
            if timing.ratio > WORST_ALLOWED:
                yield Result(f"{timing.case}, {size}", timing.ratio, "x PyTorch", WORST_ALLOWED)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.operators", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="default: every case")
    parser.add_argument("--size", choices=SIZES, help="default: both")
    args = parser.parse_args()
    for size in [args.size] if args.size else SIZES:
        timings = measure(size, args.pattern)
        if not timings:
            print(f"No {size} case matches {args.pattern!r}.")
            continue
        print(f"{'Ratio':>6} {'Ours, µs':>10} {'PyTorch':>10}  {size} inputs")
        for t in timings:
            print(f"{t.ratio:6.2f} {t.ours * 1e6:10.1f} {t.pytorch * 1e6:10.1f}  {t.case}")
        print(f"{mean_ratio(timings):6.2f} is the geometric mean of {len(timings)} cases\n")


if __name__ == "__main__":
    main()
