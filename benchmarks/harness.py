"""What the benchmarks share.

A benchmark is a module of this package with `def run() -> Iterator[Result]`. `python -m benchmarks`
runs each in a fresh process. Modules whose names start with an underscore are helpers.
"""

import importlib.util
import math
import os
import statistics
import sys
import time
import timeit
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

type Timer = Callable[[], float]
"""Takes one sample and returns its cost, usually in seconds per call."""


class CannotRunError(Exception):
    """This machine lacks what the rest of a benchmark needs. The report says so, and goes on."""


@dataclass(frozen=True)
class Result:
    """One row of the report. With no bound, it is there for scale."""

    case: str
    value: float
    unit: str  # such as "x np.add" or "MB"
    at_most: float | None = None
    at_least: float | None = None
    pytorch: float | None = None  # the same measure of PyTorch, in the same unit
    note: str = ""

    @property
    def met(self) -> bool | None:
        if self.at_most is not None:
            return self.value <= self.at_most
        if self.at_least is not None:
            return self.value >= self.at_least
        return None


def installed(package: str) -> bool:
    """Whether a peer such as "torch" can be imported. This does not import it."""
    return importlib.util.find_spec(package) is not None


def timer(
    code: str | Callable[[], object],
    seconds: float = 0.02,
    clock: Callable[[], float] = time.perf_counter,
    **names: object,
) -> Timer:
    """Time a function, or a statement that uses `names`, in samples of about `seconds`.

    A statement runs inline in the loop, so use one where a Python call would be a visible cost.
    """
    loop = timeit.Timer(code, timer=clock, globals=names)
    loop.timeit(1)  # The first call pays for caches and imports.
    calls = 1
    while (elapsed := loop.timeit(calls)) < seconds / 10:
        calls *= 10
    calls = math.ceil(calls * seconds / elapsed)
    return lambda: loop.timeit(calls) / calls


def best_of[Key](timers: Mapping[Key, Timer], rounds: int = 15) -> dict[Key, float]:
    """The least cost of each timer. They take turns, so a slow spell hits all of them alike."""
    best = dict.fromkeys(timers, math.inf)
    for _ in range(rounds):
        for key, sample in timers.items():
            best[key] = min(best[key], sample())
    return best


def median_ratio(ours: Timer, peer: Timer, rounds: int) -> float:
    """For near equals that wait for memory. Their best samples are those that found a shared cache
    warm, which differ by more than the two do."""
    return statistics.median(ours() / peer() for _ in range(rounds))


def elapsed(function: Callable[[], object]) -> float:
    """The seconds that one call takes."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def then_rest(peer: Timer) -> Timer:
    """For a peer with threads of its own. OpenMP's spin for 0.2 s, and would slow the next turn."""

    def sample() -> float:
        cost, used = peer(), math.inf
        while used > 0.002:
            before = time.process_time()
            time.sleep(0.02)
            used = time.process_time() - before
        return cost

    return sample


def use_all_cores() -> None:
    """Starts this process again without the limit of one thread, which libraries have read."""
    if os.environ.pop("OMP_NUM_THREADS", None):
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def pss_mb(pid: int | str = "self") -> float:
    """A process's proportional set size, which splits each shared page among its users."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) * 1024 / 1e6
