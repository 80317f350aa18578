"""Memory over many cycles, registration in a crowded process, and the main thread's costs."""

import contextlib
import gc
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator

import numpy as np

import pyinterp
from benchmarks import _calls
from benchmarks.harness import Result, best_of, pss_mb, timer

OPERATORS, INTERPRETERS = len(pyinterp._C.operator_names()), 8
PRELUDE = """
import timeit, pyinterp
def register_and_remove(count):
    def cycle():
        with pyinterp.override("aten::neg", lambda base, x: base(x)):
            pass
    return timeit.timeit(cycle, number=count) / count
"""
OVERRIDE = "import pyinterp; pyinterp.override('aten::neg', lambda base, x: base(x))"


def growth_mb(cycle: Callable[[], object], warm_up: int, count: int) -> float:
    sizes = []
    for repeats in (warm_up, count):
        for _ in range(repeats):
            cycle()
        gc.collect()
        sizes.append(pss_mb())
    return sizes[1] - sizes[0]


def create_and_close() -> None:
    with pyinterp.Interpreter() as tenant:
        tenant.exec(OVERRIDE)
        tenant.call(pyinterp.ops.aten.neg, pyinterp.ones(8))


def register_and_remove() -> None:
    with pyinterp.override("aten::neg", lambda base, x: base(x)):
        pyinterp.ops.aten.neg(pyinterp.ones(8))


def registration_cost(tenant: pyinterp.Interpreter) -> float:
    """In units of a loop that registers nothing, since the two crowds cannot take turns."""
    best = best_of(
        {
            "register": lambda: float(tenant.call("register_and_remove", 500)),
            "loop": lambda: float(tenant.eval("timeit.timeit('sorted(range(99))', number=3000)")),
        },
        rounds=40,
    )
    return best["register"] / best["loop"]


def crowding() -> Iterator[Result]:
    def add_neighbours(count: int) -> None:
        for _ in range(count):
            stack.enter_context(pyinterp.Interpreter()).exec(OVERRIDE)

    with contextlib.ExitStack() as stack:
        tenant = stack.enter_context(pyinterp.Interpreter())
        tenant.exec(PRELUDE)
        add_neighbours(INTERPRETERS - 1)
        usual = registration_cost(tenant)

        library = stack.enter_context(pyinterp.library.Library("crowd", "DEF", scope="process"))
        for index in range(9 * OPERATORS):
            library.define(f"op{index}(Tensor x) -> Tensor")
        case = f"Register a kernel, {10 * OPERATORS} operators"
        yield Result(case, registration_cost(tenant) / usual, f"x {OPERATORS}", at_most=1.2)

        add_neighbours(9 * INTERPRETERS)
        case = f"Register a kernel, {10 * INTERPRETERS} interpreters on its operator"
        yield Result(case, registration_cost(tenant) / usual, f"x {INTERPRETERS}", at_most=1.2)


def ctrl_c_seconds() -> float:
    def press() -> None:
        pressed.append(time.perf_counter())
        os.kill(os.getpid(), signal.SIGINT)

    pressed: list[float] = []
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), pyinterp.Interpreter() as tenant:
        threading.Timer(0.2, press).start()
        tenant.exec("while True: pass")
    return time.perf_counter() - pressed[0]


def main_thread_call() -> Result:
    """The main thread's calls go through a proxy thread, which costs two thread switches."""
    with pyinterp.Interpreter() as tenant:
        names = {"call": tenant.call, "nothing": _calls.nothing, "x": pyinterp.ones(1)}
        timers = {
            "ours": timer("call(nothing, x)", **names),
            "numpy": timer("add(x, x)", add=np.add, x=np.ones(1, np.float32)),
        }
        best = best_of(timers)
    case = "Interpreter.call of a no-op, from the main thread"
    return Result(
        case, best["ours"] / best["numpy"], "x np.add", note=f"{best['ours'] * 1e6:.1f} us"
    )


def run() -> Iterator[Result]:
    growth = growth_mb(register_and_remove, 10_000, 100_000)
    # The allowance is for pages that move between processes' shares: under a byte for each cycle.
    yield Result("Memory growth, 100,000 register-and-remove cycles", growth, "MB", at_most=0.05)
    growth = growth_mb(create_and_close, 30, 300) / 300
    yield Result("Memory growth for each create-and-close cycle", growth, "MB", at_most=0.02)
    yield from crowding()
    yield main_thread_call()
    yield Result("Ctrl-C, until a busy interpreter is closed", ctrl_c_seconds(), "s", at_most=1)
