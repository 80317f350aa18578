"""Interrupting and closing interpreters, and the limits."""

import gc
import os
import threading
import time
import warnings
import weakref
from concurrent import interpreters
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyinterp
from pyinterp import _C, Interpreter, InterpreterError, InterpreterPool, Interrupted

WAIT = 60  # Only a failing test waits this long.


class Pipe:
    """Carries a signal between interpreters."""

    def __init__(self):
        self.out, self.into = os.pipe()
        self.send = f"__import__('os').write({self.into}, b'x')"
        self.receive = f"__import__('os').read({self.out}, 1)"

    def wait(self):
        return os.read(self.out, 1)

    def set(self):
        os.write(self.into, b"x")


@pytest.fixture
def pipes():
    made = [Pipe(), Pipe()]
    yield made
    for pipe in made:
        os.close(pipe.out)
        os.close(pipe.into)


@pytest.fixture
def tenant():
    with Interpreter("blue") as interpreter:
        yield interpreter


def begin(executor, pipe, code="while True: pass"):
    """Submit code, and return its future once it is running."""
    future = executor.submit("builtins:exec", f"{pipe.send}\n{code}", {})
    pipe.wait()
    return future


def test_interrupt_stops_a_loop_and_leaves_the_interpreter_usable(tenant, pipes):
    running = begin(tenant, pipes[0])
    following = tenant.submit("builtins:sum", range(100_000))
    tenant.interrupt()
    with pytest.raises(Interrupted, match='"blue"'):
        running.result(WAIT)
    assert following.result(WAIT) == sum(range(100_000))


def test_interrupt_of_an_idle_interpreter_does_not_hit_the_next_call(tenant):
    for _ in range(50):
        tenant.interrupt()
        assert tenant.eval("sum(i for i in range(1000))") == 499500


def test_interrupt_does_not_spoil_the_report_of_an_exception(tenant, pipes):
    code = f"""
class Slow(Exception):
    def __reduce__(self):
        {pipes[0].send}
        for _ in range(100): __import__("time").sleep(0.001)
        raise TypeError
def fail(): raise Slow
fail()
"""
    future = tenant.submit("builtins:exec", code, {})
    pipes[0].wait()
    tenant.interrupt()
    assert "in fail" in str(future.exception(WAIT).__cause__)
    assert tenant.eval("sum(i for i in range(1000))") == 499500


def test_interrupt_waits_for_an_import_to_finish(tenant, pipes, tmp_path):
    # The loop gives the interrupter the GIL many times, and the interrupt must still not land.
    body = "for _ in range(20): __import__('time').sleep(0.001)"
    (tmp_path / "slow.py").write_text(f"{pipes[0].send}\n{pipes[1].receive}\n{body}\ndone = True")
    tenant.exec(f"import sys; sys.path.insert(0, {str(tmp_path)!r})")
    running = tenant.submit("builtins:exec", "import slow\nwhile True: pass", {})
    pipes[0].wait()
    tenant.interrupt()
    pipes[1].set()
    assert isinstance(running.exception(WAIT), Interrupted)
    assert tenant.eval("sys.modules['slow'].done")


def test_call_that_fails_leaves_its_scopes_and_one_that_succeeds_keeps_them(tenant):
    tenant.exec("import pyinterp; pyinterp.autocast('cpu', pyinterp.float16).__enter__()")
    with pytest.raises(ZeroDivisionError):
        tenant.exec("""
            pyinterp.autocast("cpu", pyinterp.bfloat16).__enter__()
            pyinterp.TorchDispatchMode().__enter__()
            1 / 0
        """)
    assert tenant.eval("(pyinterp.eye(2) @ pyinterp.eye(2)).dtype") == pyinterp.float16


def test_interrupt_leaves_other_interpreters_alone(tenant, pipes):
    with Interpreter() as other:
        waiting = begin(other, pipes[0], f"{pipes[1].receive}\nfor _ in range(1000): pass")
        running = begin(tenant, pipes[0])
        tenant.interrupt()
        assert isinstance(running.exception(WAIT), Interrupted)
        pipes[1].set()
        assert waiting.result(WAIT) is None


def test_close_ends_every_future(tenant, pipes):
    running = begin(tenant, pipes[0])
    waiting, cancelled = tenant.submit("builtins:int"), tenant.submit("builtins:int")
    assert cancelled.cancel()
    tenant.close(None)
    assert isinstance(running.exception(WAIT), Interrupted)
    assert "is closed" in str(waiting.exception(0))
    for use in (tenant.call, tenant.submit):
        with pytest.raises(InterpreterError, match='"blue" is closed'):
            use("builtins:int")


def test_many_threads_may_close_at_once(tenant, pipes):
    tenant.exec("import pyinterp; pyinterp.override('aten::cos', lambda base, x: x)")
    assert any(op == "aten::cos" for op, _ in _C.trampolines())
    running = begin(tenant, pipes[0])
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(tenant.close, [None] * 8))
    assert isinstance(running.exception(WAIT), Interrupted)
    assert not any(op == "aten::cos" for op, _ in _C.trampolines())


def test_close_from_another_thread_ends_the_main_threads_call(tenant, pipes):
    with ThreadPoolExecutor(1) as thread:
        thread.submit(lambda: (pipes[0].wait(), tenant.close(None)))
        with pytest.raises(Interrupted):
            tenant.exec(f"{pipes[0].send}\nwhile True: pass")


def test_close_from_a_call_inside_is_refused_and_changes_nothing(tenant):
    with pyinterp.library.Library("lifecycle", "DEF", scope="process") as library:
        library.define("close() -> ()")
        library.impl("close", tenant.close)
        with pytest.raises(InterpreterError, match="from a call that is running in it"):
            tenant.exec("import pyinterp; pyinterp.ops.lifecycle.close()")
    assert tenant.submit("builtins:abs", -1).result(WAIT) == 1


@pytest.mark.parametrize("make", [Interpreter, lambda: InterpreterPool(1)], ids=["one", "pool"])
def test_blocked_tenant_is_set_aside_once_and_destroyed_when_it_wakes(make, pipes):
    with warnings.catch_warnings(record=True, action="always") as caught, make() as executor:
        # No bytecode runs between the two calls, so no interrupt can land there.
        calls = f"(os.write, os.read), ({pipes[0].into}, {pipes[1].out}), (b'x', 1)"
        code = f"import operator, os; list(map(operator.call, {calls}))"
        running = executor.submit("builtins:exec", code, {})
        pipes[0].wait()
        executor.close(0.01)
        assert "is closed" in str(running.exception(0))
    [warning] = caught
    assert warning.category is RuntimeWarning and warning.filename == __file__
    assert "set aside" in str(warning.message)
    pipes[1].set()
    executor.close(None)


@pytest.mark.parametrize(
    "start",
    [
        "threading.Thread(target=spin).start()",
        "_thread.start_new_thread(spin, ())",
        "atexit.register(lambda: threading.Thread(target=spin).start())",
        "concurrent.futures.ThreadPoolExecutor().submit(spin)",
    ],
)
def test_close_stops_the_tenants_own_threads(tenant, start):
    tenant.exec(f"""
        import _thread, atexit, concurrent.futures, threading
        def spin():
            while True: pass
        {start}
    """)
    tenant.close(WAIT)
    assert tenant.id not in [each.id for each in interpreters.list_all()]


def test_close_lets_a_slow_atexit_function_finish_and_use_its_overrides(tenant):
    result = pyinterp.zeros(1)
    tenant.prepare_main(result=result)
    tenant.exec("""
        import atexit, time, pyinterp
        pyinterp.override("aten::neg", lambda base, x: x + 7)
        atexit.register(lambda: (time.sleep(0.3), result.copy_(pyinterp.neg(result))))
    """)
    tenant.close(None)
    assert result.tolist() == [7]


def test_collected_interpreter_closes_after_its_pending_calls(pipes):
    tenant = Interpreter()
    tenant.exec(f"import atexit; atexit.register(lambda: {pipes[0].send})")
    future = tenant.submit("builtins:eval", pipes[1].receive, {})
    del tenant
    gc.collect()
    pipes[1].set()
    assert future.result(WAIT) == b"x"
    assert pipes[0].wait() == b"x"


def test_array_dropped_by_a_tenant_is_freed_without_another_call(tenant, pipes):
    array = np.ones(4)
    alive = weakref.ref(array)
    with pyinterp.library.Library("lifecycle", "DEF", scope="process") as library:
        library.define("visit() -> ()")
        library.impl("visit", lambda: None)
        tenant.prepare_main(x=array)
        del array
        # The visitor ends first, and leaves a thread state of the main interpreter to be released.
        tenant.exec(f"""
            import gc, threading, pyinterp
            def drop():
                global x
                {pipes[0].receive}
                visitor = threading.Thread(target=pyinterp.ops.lifecycle.visit)
                visitor.start()
                visitor.join()
                del x
                gc.collect()  # Free-threaded, it would wait for the thread that made it.
            threading.Thread(target=drop).start()
        """)
        assert alive() is not None
        pipes[0].set()
        deadline = time.monotonic() + WAIT
        while alive() is not None and time.monotonic() < deadline:
            time.sleep(0.01)
    assert alive() is None


def test_thread_keeps_its_locals_between_calls_and_loses_them_when_it_ends(tenant):
    tenant.exec("""
        import threading
        local = threading.local()
        def count():
            local.calls = getattr(local, "calls", 0) + 1
            return local.calls
    """)
    counts = []
    for _ in range(3):
        thread = threading.Thread(target=lambda: counts.extend(map(tenant.call, ["count"] * 2)))
        thread.start()
        thread.join()
    assert counts == [1, 2] * 3


def test_pool_shutdown_finishes_its_calls_or_cancels_those_that_wait(pipes):
    with InterpreterPool(2) as pool:
        futures = [pool.submit("builtins:abs", -i) for i in range(20)]
    assert [future.result(0) for future in futures] == list(range(20))

    pool = InterpreterPool(1)
    running, waiting = begin(pool, pipes[0], pipes[1].receive), pool.submit("builtins:int")
    pool.shutdown(wait=False, cancel_futures=True)
    pipes[1].set()
    pool.shutdown()
    assert running.result(0) is None and waiting.cancelled()
    with pytest.raises(InterpreterError, match="after shutdown"):
        pool.submit("builtins:int")


def test_shutdown_from_a_callback_returns_and_the_other_calls_finish(pipes):
    with InterpreterPool(1) as pool:
        first, second = begin(pool, pipes[0], pipes[1].receive), pool.submit("builtins:abs", -2)
        first.add_done_callback(lambda _: pool.shutdown())
        pipes[1].set()
        assert second.result(WAIT) == 2


@pytest.mark.parametrize("timeout", [-1, float("nan")])
def test_bad_timeout_is_refused_and_closes_nothing(tenant, timeout):
    with pytest.raises(ValueError, match="timeout"):
        tenant.close(timeout)
    assert tenant.eval("1") == 1


def test_pool_past_the_interpreter_limit_is_refused():
    with pytest.raises(ValueError, match="from 1 to 1024"):
        InterpreterPool(1025)


def test_tensor_larger_than_the_machine_is_refused(tenant):
    with pytest.raises(MemoryError, match="the machine has"):
        tenant.call(pyinterp.ops.aten.ones, [1 << 25, 1 << 25])
    assert tenant.eval("1") == 1


# On free-threaded Python, a new thread state that outgrows CPython's array of them stops every
# other thread of its interpreter. One of these counts makes that the closer's.
@pytest.mark.parametrize("callers", range(5, 9))
def test_an_interpreter_closes_however_many_threads_have_called_it(callers):
    together = threading.Barrier(callers)

    def call(interpreter):
        together.wait()
        return interpreter.eval("1")

    with ThreadPoolExecutor(callers) as pool:
        for _ in range(12):
            interpreter = Interpreter()
            assert list(pool.map(call, [interpreter] * callers)) == [1] * callers
            interpreter._begin_close()
            assert interpreter._native.close(WAIT)


def test_a_start_whose_imports_run_out_of_memory_raises_memory_error(tmp_path, monkeypatch):
    (tmp_path / "pyinterp.py").write_text("import errno; raise OSError(errno.ENOMEM, 'listing')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(MemoryError, match="a new interpreter"):
        pyinterp.Interpreter()
