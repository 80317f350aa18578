"""Shared passes: the same bits in any company (law 6), and no tenant pays for another."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest

import pyinterp
from pyinterp._program.sharing import pass_counts

from .archives import randn
from .descriptions import layered

WIDTH = 64
X = randn(1, WIDTH)
INSIDE = """
import os, time, pyinterp

def shared(callee, x):
    return callee._call_shared(x)

def ran_in_a_pass(callee, x, where="layers.0.up"):
    names = []
    def note(*_):
        with open("/proc/thread-self/comm") as name:
            names.append(name.read())
    with pyinterp.after("aten::linear", note, where=where):
        callee._call_shared(x)
    return names == ["pyinterp-pass\\n"]

def conversation(program, xs):
    instance = program.instantiate()
    return [instance._call_shared(x) for x in xs]

def stop_at(where, entered, gate):
    def wait(*_):
        os.write(entered, b".")
        os.read(gate, 1)
    return pyinterp.after("aten::linear", wait, where=where)
"""
VARIANTS = [
    "",
    "pyinterp.recipes.precision('int8')",
    "pyinterp.recipes.precision('int8', where='layers.[12]')",
    "pyinterp.recipes.precision('bf16')",
    "a, b = pyinterp.full([4, 64], 0.01), pyinterp.full([64, 4], 0.02)\n"
    "linear = pyinterp.nn.functional.linear\n"
    "pyinterp.after('aten::linear', lambda y, x, *_: y + linear(linear(x, a), b), where='*.up')",
    "pyinterp.after('aten::add.Tensor', lambda y, *_: y + 0.5, where='layers.3')",
    "pyinterp.override('aten::linear', lambda base, *args: base(*args) * 0.9)",
    "pyinterp.override_module('layers.2', lambda base, x: base(x * 0.5))",
    "pyinterp.override('aten::relu', lambda base, x: x + pyinterp.rand_like(x))",
]


def tenant(source=""):
    interpreter = pyinterp.Interpreter()
    interpreter.exec(f"import pyinterp.nn.functional\n{INSIDE}\n{source}")
    return interpreter


@contextmanager
def stopped(program, where, interpreter=None, x=X):
    """A shared call that waits in a hook for the length of the block. Yields its future."""
    (has_entered, entered), (gate, opener) = os.pipe(), os.pipe()
    with ExitStack() as stack:
        interpreter = interpreter or stack.enter_context(tenant())
        interpreter.exec(f"stop = stop_at({where!r}, {entered}, {gate})")
        callee = program.instantiate()
        future = interpreter.submit("__main__:shared", callee, x)
        os.read(has_entered, 1)
        try:
            yield future
        finally:
            os.write(opener, b".")
            future.exception()
            interpreter.exec("stop.remove()")
            for descriptor in (has_entered, entered, gate, opener):
                os.close(descriptor)


def company(program):
    """While this lasts, no call of the program is alone, so each goes to a worker."""
    return stopped(program, "layers.0.up")


def on_one_core(test):
    """Runs the test in a process with one core, where requests must queue for the one pass."""

    def run():
        code = (
            "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
            f"from {__name__} import {test.__name__} as test; test.inside()"
        )
        root = Path(__file__).parents[1]
        command = [sys.executable, "-c", code]
        child = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=300)
        assert child.returncode == 0, child.stderr

    run.inside = test
    return run


def bits(tensors):
    return [tensor.numpy().tobytes() for tensor in tensors]


@on_one_core
def test_company_never_changes_an_answer():
    program = layered(6, WIDTH, stateful=True)
    tuned = program.with_weights({"layers.5.down.weight": randn(WIDTH, WIDTH) / WIDTH})
    prompts = [randn(rows, WIDTH, seed=i) for i, rows in enumerate([40, 1, 1, 3, 1, 200, 1, 17])]

    def answer(index, direct=False):
        interpreter, mine = tenants[index], tuned if index % 3 == 0 else program
        xs = prompts[index % 4 :]
        interpreter.exec("pyinterp.manual_seed(1)")
        if not direct:
            return bits(interpreter.call("__main__:conversation", mine, xs))
        instance = mine.instantiate()
        return bits(interpreter.call(instance, x) for x in xs)

    with ExitStack() as stack:
        tenants = [stack.enter_context(tenant(source)) for source in VARIANTS]
        alone = [answer(index, direct=True) for index in range(len(tenants))]
        assert len({each[-1] for each in alone}) == len(tenants)
        with company(program), ThreadPoolExecutor(len(tenants)) as pool:
            for seed in range(30):
                order = np.random.default_rng(seed).permutation(len(tenants))
                assert list(pool.map(answer, order)) == [alone[index] for index in order]
    assert max(pass_counts(program)) > 1


def test_a_lone_call_stays_on_its_thread_and_one_in_company_does_not():
    program = layered(6, WIDTH)
    with tenant() as interpreter:
        assert not interpreter.call("__main__:ran_in_a_pass", program, X)
        assert pass_counts(program) == {1: 1}
        with company(program):
            assert interpreter.call("__main__:ran_in_a_pass", program, X)
            assert not interpreter.call("__main__:ran_in_a_pass", program, randn(200, WIDTH))


def test_a_mode_sees_every_node_of_a_shared_call():
    program, seen = layered(2, WIDTH), []

    class Logging(pyinterp.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append((op.name(), threading.get_ident()))
            return op(*args, **(kwargs or {}))

    with company(program), Logging():
        program(X)
        direct = list(seen)
        program._call_shared(X)
    assert seen == direct * 2


def test_a_worker_runs_hosted_kernels_and_shared_calls_inside_handlers():
    program = layered(6, WIDTH)
    source = """
@pyinterp.override_module("layers.1")
def layer(base, x):
    with pyinterp.module_scope("inner"):
        return pyinterp.ops.sharing_test.halve(program._call_shared(x))
"""
    with (
        pyinterp.library.Library("sharing_test", "DEF", scope="process") as library,
        tenant(source) as interpreter,
    ):
        library.define("halve(Tensor x) -> Tensor")
        library.impl("halve", lambda x: x / 2, "CPU")
        interpreter.prepare_main(program=program)
        expected = interpreter.call(program, X)
        with company(program):
            assert bits([interpreter.call("__main__:shared", program, X)]) == bits([expected])


def test_a_handler_that_raises_on_a_worker_fails_its_own_request():
    program = layered(6, WIDTH)
    source = "pyinterp.after('aten::linear', lambda *_: {}['gone'], where='layers.3.up')"
    with tenant(source) as bad, tenant() as good, company(program):
        for _ in range(20):
            failing, passing = (each.submit("__main__:shared", program, X) for each in (bad, good))
            with pytest.raises(KeyError, match="gone"):
                failing.result()
            assert bits([passing.result()]) == bits([program(X)])


def test_an_interrupt_reaches_a_handler_on_a_worker_and_nobody_else():
    program = layered(6, WIDTH)
    has_entered, entered = os.pipe()
    source = f"""
@pyinterp.after("aten::linear", where="layers.3.up")
def spin(*_):
    os.write({entered}, b".")
    while True:
        pass
"""
    with tenant(source) as spinning, company(program) as other:
        instance = program.instantiate()
        future = spinning.submit("__main__:shared", instance, X)
        os.read(has_entered, 1)
        spinning.interrupt()
        with pytest.raises(pyinterp.Interrupted):
            future.result()
        with pytest.raises(RuntimeError, match="reset"):
            instance(X)
    assert bits([other.result()]) == bits([program(X)])
    os.close(has_entered), os.close(entered)


def test_the_profile_covers_products_on_workers():
    program = layered(2, WIDTH)
    with company(program), pyinterp.profile() as profile:
        program._call_shared(X)
    calls = {row.operator: row.calls for row in profile.rows(by="operator")}
    assert calls == {"fused linear+relu": 2, "fused linear+add": 2}


@on_one_core
def test_a_stuck_handler_loses_the_pass_and_still_finishes():
    program = layered(6, WIDTH)
    with tenant() as other, company(program):
        with stopped(program, "layers.4.up") as stuck:
            assert other.call("__main__:ran_in_a_pass", program, X)
        assert bits([stuck.result()]) == bits([program(X)])


@on_one_core
def test_a_tenant_with_many_stuck_requests_stalls_a_pass_once():
    program, count = layered(6, WIDTH), 6
    (has_entered, entered), (gate, opener) = os.pipe(), os.pipe()
    source = f"""
import threading
threads, together = [], threading.Barrier({count})

@pyinterp.after("aten::linear", where="layers.4.up")
def stick(*_):
    with open("/proc/thread-self/comm") as name:
        threads.append(name.read())
    os.write({entered}, b".")
    os.read({gate}, 1)

def call_together(program, x):
    together.wait()
    return program._call_shared(x)
"""
    with tenant(source) as stuck, company(program), ThreadPoolExecutor(count) as pool:
        calls = [
            pool.submit(stuck.call, "__main__:call_together", program, X) for _ in range(count)
        ]
        for _ in calls:
            os.read(has_entered, 1)
        os.write(opener, b"." * count)
        assert bits(call.result() for call in calls) == bits([program(X)]) * count
        assert stuck.eval("threads").count("pyinterp-pass\n") <= 1


@on_one_core
def test_a_tenant_packs_large_weights_in_its_own_time():
    program, x = layered(2, 512), randn(1, 512)
    program(x)  # This packs the weights in float32.
    source = "pyinterp.recipes.precision('int8', where='layers.1')"
    with tenant(source) as first, tenant(source) as second, stopped(program, "layers.0.up", x=x):
        assert not first.call("__main__:ran_in_a_pass", program, x, "layers.1.up")
        assert second.call("__main__:ran_in_a_pass", program, x, "layers.1.up")


@on_one_core
def test_a_tenants_rounding_reaches_no_other_tenant():
    program = layered(6, WIDTH)
    upward = {"x86_64": 0x800, "aarch64": 0x400000}[os.uname().machine]
    source = f"""
import ctypes
def round_upward(*_):
    ctypes.CDLL("libm.so.6").fesetround({upward})
def upward(call, x):
    round_upward()
    try:
        return call(x)
    finally:
        ctypes.CDLL("libm.so.6").fesetround(0)
def alone_and_shared(program, x):
    return upward(program, x), upward(program._call_shared, x)
"""
    expected = bits([program(X)])
    with tenant(source) as rounding, tenant() as plain, company(program):
        alone, shared = bits(rounding.call("__main__:alone_and_shared", program, X))
        assert [alone] == [shared] != expected
        rounding.exec("pyinterp.after('aten::linear', round_upward, where='layers.2.up')")
        rounding.call("__main__:shared", program, X)
        assert bits([plain.call("__main__:shared", program, X)]) == expected


@on_one_core
def test_a_slow_tenant_stands_apart_until_it_is_quick_again():
    program = layered(6, WIDTH)
    source = "slow = pyinterp.after('aten::linear', lambda *_: time.sleep(0.001))"
    with tenant(source) as slow, company(program):
        in_a_pass = "__main__:ran_in_a_pass"
        assert [slow.call(in_a_pass, program, X) for _ in range(3)] == [True, False, False]
        slow.exec("slow.remove()")
        assert any(slow.call(in_a_pass, program, X) for _ in range(20))


@on_one_core
def test_tenants_take_turns_however_many_requests_each_has():
    program, x, done = layered(6, 256), randn(128, 256), []

    def keep_calling(name, interpreter):
        while len(done) < 150:
            interpreter.call("__main__:shared", program, x)
            done.append(name)

    with tenant() as many, tenant() as one, ThreadPoolExecutor(17) as pool:
        callers = [("one", one), *[("many", many)] * 16]
        list(pool.map(lambda caller: keep_calling(*caller), callers))
    assert done.count("one") > 150 / 7  # In order of arrival it would get a seventeenth.


def worker_states():
    """For each thread of shared passes, its state and how often it has gone to sleep."""
    found = {}
    for task in Path("/proc/self/task").iterdir():
        status = dict(line.split(":\t", 1) for line in (task / "status").read_text().splitlines())
        if status["Name"] in ("pyinterp-pass", "pyinterp-watch"):
            found[task.name] = status["State"][0], status["voluntary_ctxt_switches"]
    return found


@on_one_core
def test_idle_workers_sleep_and_a_forked_child_starts_its_own():
    program = layered(6, WIDTH)
    entered, gate = threading.Event(), threading.Event()

    def hold(*_):
        if threading.current_thread().name == "holder":
            entered.set()
            gate.wait()

    def call_in_company():
        entered.clear(), gate.clear()
        holder = threading.Thread(target=program._call_shared, args=[X], name="holder")
        holder.start()
        entered.wait()
        result = program._call_shared(X)
        gate.set()
        holder.join()
        return bits([result]) == bits([program(X)]) and len(worker_states()) >= 2

    with pyinterp.after("aten::linear", hold, where="layers.0.up"):
        assert call_in_company()
        # The watcher has one more look to take. A thread that polled would never come to rest.
        before = None
        while (now := worker_states()) != before or any(s != "S" for s, _ in now.values()):
            before = now
            time.sleep(0.2)
        if (child := os.fork()) == 0:
            os._exit(0 if call_in_company() else 1)
        assert os.waitpid(child, 0)[1] == 0
