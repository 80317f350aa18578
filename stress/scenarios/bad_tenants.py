"""Tenants that misbehave. Each gets a clear outcome, and the others' results stay right."""

import itertools
import os
import random
import time
import warnings

import pyinterp
from pyinterp import Interpreter, InterpreterError, Interrupted
from scenarios.driver import Run, Step
from scenarios.signing import Checker

WEIGHTS = pyinterp.arange(64.0).freeze()
PRELUDE = """
import _thread, atexit, os, sys, threading, time, pyinterp
def run(code):
    exec(code, globals())
def block():
    # No bytecode runs between the two calls, so no interrupt can land there.
    from functools import partial
    from operator import call
    list(map(call, [partial(flags.__setitem__, 0, 1), partial(os.read, pipe, 1)]))
def thrash(workload):
    from scenarios import tables, threads
    # An interrupt that lands in a finaliser is lost, and CPython would say so.
    sys.unraisablehook = threading.excepthook = id
    flags[0] = 1
    for seed in range(1 << 29): eval(workload)(1, seed)
def spin(*args):
    flags[0] = 1
    while True: pass
def in_handler(function):
    with pyinterp.override("aten::abs", function):
        pyinterp.abs(weights)
def stubborn():
    while not flags[1]:
        try:
            flags[0] = 1
            while not flags[1]: time.sleep(0.01)
        except BaseException: pass
"""

# Code, and the exception that its caller must get. The tenant must still work afterwards.
MISTAKES: list[tuple[str, type[Exception], str]] = [
    ("in_handler(lambda base, x: 1 / 0)", ZeroDivisionError, "division"),
    ("in_handler(lambda base, x: None)", RuntimeError, "aten::abs"),
    ("in_handler(lambda base, x: pyinterp.abs(x))", RecursionError, "`base`"),
    ("f = lambda: f(); f()", RecursionError, "recursion"),
    ("sys.exit(3)", InterpreterError, "SystemExit(3)"),
    ("in_handler(lambda base, x: sys.exit(4))", InterpreterError, "SystemExit(4)"),
    ("raise KeyboardInterrupt", Interrupted, "interrupted"),
    ("pyinterp.empty(1 << 50)", MemoryError, "cannot allocate"),
    ("bytearray(1 << 60)", MemoryError, ""),
    ("weights.add_(1)", RuntimeError, "frozen"),
    ("weights[::2].zero_()", RuntimeError, "frozen"),
    ("pyinterp.neg(weights, out=weights)", RuntimeError, "frozen"),
    ("memoryview(weights)[0] = 1.0", TypeError, "read-only"),
]
LOOPS = ["spin()", "in_handler(spin)", "flags[0] = 1\nwhile True: pyinterp.ones(1 << 17).sum()"]
# These register, call, start threads and remove, so that a close may find them doing anything.
THRASHING = ["thrash('tables.write')", "thrash('threads.race')"]
# What a tenant may leave behind, and still close.
LEFTOVERS = [
    "threading.Thread(target=spin).start()",
    "threading.Thread(target=in_handler, args=[spin]).start()",
    "_thread.start_new_thread(spin, ())",
    "atexit.register(lambda: threading.Thread(target=spin).start()); flags[0] = 1",
    "from concurrent.futures import ThreadPoolExecutor as E; e = E(); e.submit(spin)",
]
# These end only when the scenario lets them. The second stands for a sleep of any length.
STUCK = ["stubborn()", "block()"]


class BadTenant:
    def __init__(self, run: Run, rng: random.Random) -> None:
        self.tenant, self.rng = run.new_tenant(), rng
        self.interpreter: Interpreter = self.tenant.interpreter
        # The tenant sets the first once it has begun, and the scenario the second to let it go.
        self.flags = pyinterp.zeros(2)
        self.interpreter.prepare_main(weights=WEIGHTS, flags=self.flags)
        self.interpreter.exec(PRELUDE + "flags = memoryview(flags)")

    def wait_until_begun(self) -> None:
        while not self.flags.tolist()[0]:
            time.sleep(0.002)


def make_mistakes(bad: BadTenant, code: str, check: Checker) -> None:
    for mistake, kind, text in MISTAKES:
        check.raises(kind, text, bad.interpreter.exec, mistake)
        bad.tenant.probe(check)
    check.equal("the frozen weights", WEIGHTS.tolist(), list(range(64)))


def interrupt(bad: BadTenant, code: str, check: Checker) -> None:
    running = bad.interpreter.submit("run", code)
    bad.wait_until_begun()
    bad.interpreter.interrupt()
    check.raises(Interrupted, "interrupted", running.result)
    bad.tenant.probe(check)


def close_while_busy(bad: BadTenant, code: str, check: Checker) -> None:
    running, waiting = (bad.interpreter.submit("run", code) for _ in range(2))
    bad.wait_until_begun()
    bad.tenant.close()
    check.raises(Interrupted, "interrupted", running.result)
    check.raises(InterpreterError, "is closed", waiting.result)


def close_at_any_moment(bad: BadTenant, code: str, check: Checker) -> None:
    running = bad.interpreter.submit("run", code)
    bad.wait_until_begun()
    time.sleep(bad.rng.random() / 20)
    bad.tenant.close()
    check.equal("the call has an error", running.exception() is not None, True)


def leave_behind(bad: BadTenant, code: str, check: Checker) -> None:
    bad.interpreter.exec(code)
    bad.wait_until_begun()


def set_aside(bad: BadTenant, code: str, check: Checker) -> None:
    pipe, other_end = os.pipe()
    bad.interpreter.prepare_main(pipe=pipe)
    running = bad.interpreter.submit("run", code)
    bad.wait_until_begun()
    check.raises(RuntimeWarning, "set aside", bad.interpreter.close, 0.05)
    check.raises(InterpreterError, "", running.result)
    memoryview(bad.flags)[1] = 1.0  # type: ignore[call-overload]
    os.close(other_end)
    bad.tenant.close()
    os.close(pipe)


CASES = [
    (make_mistakes, ""),
    *itertools.product([interrupt, close_while_busy], LOOPS),
    *itertools.product([close_at_any_moment], THRASHING),
    *itertools.product([leave_behind], LEFTOVERS),
    *itertools.product([set_aside], STUCK),
]


def start(run: Run, interpreters: int) -> None:
    def misbehave(share: int) -> Step:
        def step(rng: random.Random, check: Checker) -> None:
            case, code = next(cases)
            bad = BadTenant(run, rng)
            case(bad, code, check)
            bad.tenant.close()

        cases = itertools.cycle(CASES[share::workers])
        return step

    warnings.simplefilter("error", RuntimeWarning)
    for tenant in run.tenants(interpreters // 2):
        run.watch(tenant)
    workers = min(interpreters - interpreters // 2, len(CASES))
    for share in range(workers):
        run.spawn(misbehave(share), cycling=True, least=len(CASES[share::workers]))
