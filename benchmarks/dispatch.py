"""The cost of a call from Python inside a subinterpreter, on 1-element float32 tensors."""

import multiprocessing
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import numpy as np

import pyinterp
from benchmarks import _calls
from benchmarks.harness import Result, Timer, best_of, installed, timer

CASES = {
    "a + b": ("a + b", None),
    "add": ("ops.aten.add.Tensor(a, b)", 0.5),
    "python kernel": ("A defined operator with a Python kernel", 0.5),
    "override": ("An override of add that calls base", 1.0),
    "mode": ("A pass-through mode on add", 2.5),
    "custom_op": ("A custom_op that does nothing", 1.0),
}


# Many short samples, so that some fall between the disturbances of a shared machine.
SAMPLE_SECONDS, SAMPLE_CALLS, ROUNDS = 0.001, 4_000, 400


def numpy_add() -> Timer:
    one = np.ones(1, np.float32)
    return timer("add(a, b)", SAMPLE_SECONDS, add=np.add, a=one, b=one.copy())


def single_calls(tenant: pyinterp.Interpreter) -> Iterator[Result]:
    warnings.filterwarnings("ignore", "Warning only once")  # PyTorch's, on overriding add.
    for case, (title, target) in CASES.items():
        timers: dict[str, Timer] = {
            "numpy": numpy_add(),
            "ours": partial(tenant.call, _calls.sample, "pyinterp", case, SAMPLE_CALLS),
        }
        if installed("torch"):
            timers["torch"] = partial(_calls.sample, "torch", case, 200)
        best = best_of(timers, ROUNDS)
        pytorch = best["torch"] / best["numpy"] if "torch" in best else None
        note = f"{best['ours'] * 1e9:.0f} ns"
        yield Result(
            title,
            best["ours"] / best["numpy"],
            "x np.add",
            at_most=target,
            pytorch=pytorch,
            note=note,
        )


def beside_overrides(tenant: pyinterp.Interpreter) -> Result:
    alone = partial(tenant.call, _calls.sample, "pyinterp", "add", SAMPLE_CALLS)
    with ExitStack() as stack:
        others = [stack.enter_context(pyinterp.Interpreter()) for _ in range(32)]

        def crowded() -> float:
            for other in others:
                other.call(_calls.override_add)
            seconds: float = alone()
            for other in others:
                other.exec("import pyinterp; pyinterp.registrations()[0].remove()")
            return seconds

        best = best_of({"alone": alone, "crowded": crowded}, ROUNDS // 4)
    return Result(
        "add, while 32 other interpreters override it",
        best["crowded"] / best["alone"],
        "x alone",
        at_most=1.1,
    )


def scaling() -> Result:
    def cost(pool: Executor, x: pyinterp.Tensor | None) -> float:
        start = time.monotonic() + 0.02
        futures = [pool.submit(_calls.add_between, x, start, start + 0.2) for _ in range(2)]
        return 1 / max(sum(future.result() for future in futures), 1)

    spawn = multiprocessing.get_context("spawn")
    with (
        pyinterp.InterpreterPool(2, _calls.override_add) as interpreters,
        ProcessPoolExecutor(2, spawn, _calls.override_add) as processes,
    ):
        shared = pyinterp.ones(1).freeze()
        best = best_of(
            {"ours": partial(cost, interpreters, shared), "peer": partial(cost, processes, None)}
        )
    return Result(
        "Two interpreters calling overrides on one tensor",
        best["peer"] / best["ours"],
        "x two processes",
        at_least=0.9,
    )


def crossing(tenant: pyinterp.Interpreter) -> Result:
    names = {"call": tenant.call, "nothing": _calls.nothing, "x": pyinterp.ones(1)}
    best = best_of(
        {"ours": timer("call(nothing, x)", SAMPLE_SECONDS, **names), "numpy": numpy_add()}, ROUNDS
    )
    note = f"{best['ours'] * 1e9:.0f} ns"
    return Result(
        "Interpreter.call of a no-op, from a worker thread",
        best["ours"] / best["numpy"],
        "x np.add",
        at_most=5,
        note=note,
    )


def one_thread() -> list[Result]:
    with pyinterp.Interpreter() as tenant:
        return [*single_calls(tenant), beside_overrides(tenant), crossing(tenant)]


def run() -> Iterator[Result]:
    # A worker enters the tenant itself, so that both sides of a ratio run on one thread.
    with ThreadPoolExecutor(1) as worker:
        yield from worker.submit(one_thread).result()
    yield scaling()
