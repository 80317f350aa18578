"""What it costs to limit an override to some modules, to write one in C++, and to profile."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import pyinterp
from benchmarks import _calls, _exported
from benchmarks.dispatch import ROUNDS, SAMPLE_CALLS, numpy_add
from benchmarks.harness import Result, best_of, elapsed, median_ratio


def single_calls() -> list[Result]:
    with pyinterp.Interpreter() as tenant:
        cases = "add", "add outside where", "native"
        sample = partial(tenant.call, _calls.sample, "pyinterp")
        timers = {case: partial(sample, case, SAMPLE_CALLS) for case in cases}
        best = best_of({**timers, "numpy": numpy_add()}, ROUNDS)
    return [
        Result(
            "A call outside an override's where",
            best["add outside where"] / best["add"],
            "x a base call",
            at_most=1.25,
            note=f"{best['add outside where'] * 1e9:.0f} ns",
        ),
        Result(
            "A private C++ override that does nothing",
            best["native"] / best["numpy"],
            "x np.add",
            at_most=0.4,
            note=f"{best['native'] * 1e9:.0f} ns",
        ),
    ]


def on_minilm() -> Iterator[Result]:
    path = _exported.program_file("minilm")
    pyinterp.set_num_threads(1)
    program = pyinterp.load_program(path)
    inputs = {name: pyinterp.tensor(x) for name, x in _exported.text(16).items()}

    def one_override() -> AbstractContextManager[Any]:
        def through(base: Any, *args: Any) -> Any:
            return base(*args)

        return pyinterp.override("aten::addmm", through, where="*.layer.3.intermediate.dense")

    def sample(prepare: Any) -> float:
        with prepare() as registration:
            program(**inputs)
            seconds = elapsed(lambda: program(**inputs))
            if registration is not None and not registration.calls:
                raise RuntimeError(f"{registration!r} was never called")
        return seconds

    for prepare, title, target in (
        (one_override, "MiniLM at 16 tokens, with addmm overridden in one linear", 1.03),
        (pyinterp.profile, "MiniLM at 16 tokens, with profiling on", 1.05),
    ):
        ratio = median_ratio(partial(sample, prepare), partial(sample, nullcontext), rounds=300)
        yield Result(title, ratio, "x without", at_most=target)


def run() -> Iterator[Result]:
    # A worker enters the tenant itself, so that both sides of a ratio run on one thread.
    with ThreadPoolExecutor(1) as worker:
        yield from worker.submit(single_calls).result()
    yield from on_minilm()
