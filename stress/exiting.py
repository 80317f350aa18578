"""The process of the exits scenario: `exiting.py STATE ENDING INTERPRETERS`. It closes nothing."""

import contextlib
import faulthandler
import json
import signal
import sys
import threading
import time

import pyinterp
from pyinterp._stress.watchdog import REPORT_PREFIX
from scenarios.signing import Checker, probe, sign_probe, signature

PRELUDE = """
import _thread, operator, sys, threading, time, pyinterp
from functools import partial
from scenarios.signing import ONE, neg
# An interrupt that lands in a finaliser is lost, and CPython would say so. The close sends another.
def report_unless_interrupt(lost):
    if lost.exc_type not in (KeyboardInterrupt, SystemExit): sys.__unraisablehook__(lost)
sys.unraisablehook = report_unless_interrupt
def begin():
    memoryview(begun)[0] = 1.0
def busy():
    while True: begin(), neg(ONE), pyinterp.ones(1 << 16).sum()
def threads():
    threading.Thread(target=busy).start()
    _thread.start_new_thread(busy, ())
def hosted():
    while True: begin(), pyinterp.ops.stress.hosted(ONE)
def asleep():
    # No bytecode runs between the two calls, so no interrupt can land there.
    calls = partial(memoryview(begun).__setitem__, 0, 1.0), partial(time.sleep, 1000)
    list(map(operator.call, calls))
def stubborn():
    while True:
        try: busy()
        except BaseException: pass
idle = begin
"""


def churn() -> None:
    with contextlib.suppress(pyinterp.InterpreterError):
        while True:
            pyinterp.Interpreter().submit("builtins:len", ())


def prepare(state: str, count: int, check: Checker) -> list[object]:
    """Returns what must stay alive."""
    if state == "pool":
        pool = pyinterp.InterpreterPool(count, sign_probe, [1])
        check.add(pool.submit(probe, signature(1), 100).result())
        return [pool, [pool.submit(probe, signature(1), 10**12) for _ in range(2 * count)]]
    if state == "stdlib":
        from scenarios.lifetimes import new_stdlib_interpreter

        foreign = [new_stdlib_interpreter() for _ in range(count)]
        for owner, each in enumerate(foreign, 1):
            each.call(sign_probe, owner)
            check.add(each.call(probe, signature(owner), 100))
        return [foreign]
    if state == "churning":
        for _ in range(count):
            threading.Thread(target=churn, daemon=True).start()
        return prepare("idle", 1, check)

    library = pyinterp.library.Library("stress", "DEF", scope="process")
    library.define("hosted(Tensor x) -> Tensor")
    library.impl("hosted", lambda x: x + 1, "CPU")
    tenants = [(pyinterp.Interpreter(), pyinterp.zeros(1)) for _ in range(count)]
    for owner, (tenant, begun) in enumerate(tenants, 1):
        tenant.call(sign_probe, owner)
        check.add(tenant.call(probe, signature(owner), 100))
        tenant.prepare_main(begun=begun)
        tenant.exec(PRELUDE)
    for tenant, begun in tenants:
        tenant.submit(state)
        while not begun.tolist()[0]:
            time.sleep(0.002)
    return [library, tenants]


if __name__ == "__main__":
    faulthandler.enable(all_threads=False, c_stack=True)
    # A shell starts background jobs with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    state, ending, count = sys.argv[1:]
    check = Checker()
    alive = prepare(state, int(count), check)
    tally = dict(zip(["checked", "wrong", "examples"], check.tally(), strict=True))
    report = f"{REPORT_PREFIX}{json.dumps(tally)}"
    if ending == "ctrl-c":
        # The report brings the signal, so the main thread is in a call when it comes.
        with pyinterp.Interpreter() as last:
            last.exec(f"print({report!r}, flush=True)\nwhile True: pass")
    print(report, flush=True)
    if ending == "exit":
        sys.exit(3)
