"""A signal handler's exception, at each point of a lifecycle where CPython could run the handler.

Those points are the start of a Python function and the return of a C one, and a profile function
hears of both. The stress suite does the same with real signals.
"""

import gc
import itertools
import subprocess
import sys
import threading
import time

import pytest

from pyinterp import Interpreter, InterpreterPool, _host

WAIT = 60  # Only a failing test waits this long.


class Signal(BaseException):
    pass


def signalled_at(point, action):
    """Whether `action` got as far as that point."""
    events = itertools.count()

    def profile(frame, event, _):
        in_this_file = frame.f_code.co_filename == __file__
        if event in ("call", "c_return") and not in_this_file and next(events) == point:
            raise Signal

    sys.setprofile(profile)
    try:
        action()
    except Signal:
        return True
    finally:
        sys.setprofile(None)
    return False


def live():
    return {*_host.live_interpreters(), *threading.enumerate()}


def eventually(condition):
    deadline = time.monotonic() + WAIT
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.002)
    return condition()


@pytest.mark.parametrize("make", [Interpreter, lambda: InterpreterPool(1)], ids=["one", "pool"])
def test_no_interpreter_or_thread_is_lost(make):
    def lifecycle():
        with make() as executor:
            executor.submit("builtins:int")

    lifecycle()
    gc.collect()  # So that no finaliser of another test's objects gets the signal.
    before = live()
    for point in itertools.count():
        if not signalled_at(point, lifecycle):
            break
        assert eventually(lambda: live() <= before), f"at point {point}"
    assert point > 10


def test_worker_goes_on_after_a_signal_in_submit_or_result():
    with Interpreter() as tenant:
        for point in itertools.count():
            if not signalled_at(point, lambda: tenant.submit("time:sleep", 0.002).result()):
                break
            assert tenant.submit("builtins:abs", -point).result(WAIT) == point
    assert point > 10


def test_block_that_has_ended_has_begun_its_close():
    for point in itertools.count():
        tenant = Interpreter()
        if not signalled_at(point, lambda: tenant.__exit__(None, None, None)):  # noqa: B023
            break
        assert "closed" in repr(tenant)
    assert point > 0


def test_a_result_that_ctrl_c_left_behind_is_dropped_while_the_main_thread_waits():
    script = """
import os, signal, threading, weakref
from pyinterp._interpreters.signals import shielded
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
left, dropped = threading.Event(), threading.Event()
def make():
    os.kill(os.getpid(), signal.SIGINT)
    left.wait()
    result = set()
    weakref.finalize(result, dropped.set)
    return result
try:
    shielded(make)()
except KeyboardInterrupt:
    left.set()
    print(dropped.wait(20))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (done.stdout, done.stderr) == (b"True\n", b"")
