"""What the pool of threads gives one tenant on two cores, and what it costs two busy ones."""

import functools
import os
from collections.abc import Iterator, Sequence

import numpy as np

import pyinterp
from benchmarks import _exported
from benchmarks._exported import first_output, text
from benchmarks.harness import CannotRunError, Result, best_of, elapsed

RUNS = 5
SET_UP = """
import pyinterp

def work(threads, runs):
    pyinterp.set_num_threads(threads)
    for _ in range(runs):
        result = program(**inputs)
    return result
"""


def run() -> Iterator[Result]:
    if len(os.sched_getaffinity(0)) < 2:
        raise CannotRunError("it needs two cores")
    program = pyinterp.load_program(_exported.program_file("minilm"))
    inputs = {name: pyinterp.tensor(array) for name, array in text(128).items()}
    with pyinterp.Interpreter() as first, pyinterp.Interpreter() as second:
        for tenant in (first, second):
            tenant.prepare_main(program=program, inputs=inputs)
            tenant.exec(SET_UP)
        alone, helped = (first_output(first.call("work", threads, 1)) for threads in (1, 2))
        assert np.array_equal(alone, helped)

        for case, tenants, target in (
            ("MiniLM at 128 tokens, alone on two cores, with the same bits", [first], 1.6),
            ("Two busy tenants with the pool on", [first, second], 0.97),
        ):
            best = best_of({n: functools.partial(_time, tenants, n) for n in (1, 2)}, rounds=20)
            note = f"{best[2] * 1e3:.1f} ms against {best[1] * 1e3:.1f} ms"
            yield Result(case, best[1] / best[2], "x one thread each", at_least=target, note=note)


def _time(tenants: Sequence[pyinterp.Interpreter], threads: int) -> float:
    """The seconds that a run takes, while each of the tenants makes its own."""

    def run_all() -> None:
        for future in [tenant.submit("work", threads, RUNS) for tenant in tenants]:
            future.result()

    return elapsed(run_all) / RUNS
