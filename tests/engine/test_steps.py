"""Batches, and that no tenant pays for another."""

import os
import subprocess
import sys

import pytest
from programs.archives import randn
from programs.descriptions import layered
from serve.server import wait_until

import pyinterp
from pyinterp._errors import TimedOut

from .helpers import bits, finished, gathering, generate

X = randn(1, 64)
VARIANTS = [
    "",
    "pyinterp.recipes.precision('int8', where='layers.[12]')",
    "pyinterp.after('aten::add.Tensor', lambda y, *_: y + 0.5, where='layers.3')",
    "pyinterp.override('aten::linear', lambda base, *args: base(*args) * 0.9)",
    "pyinterp.override_module('layers.2', lambda base, x: base(x * 0.5))",
]
ROUNDING = f"""
import ctypes
upward = {0x800 if os.uname().machine == "x86_64" else 0x400000}
pyinterp.after("aten::linear", lambda *_: ctypes.CDLL("libm.so.6").fesetround(upward) or None)
"""


def at(position, code):
    return f"""
@pyinterp.after("aten::linear", where="*.1.mlp.up_proj")
def hook(*_):
    if {position} in pyinterp.current_request().positions:
        {code}
"""


def test_runs_of_any_size_give_the_bits_of_a_direct_call(start):
    model = pyinterp.load_model(layered(6, 64, stateful=True))
    tenants = [start(model, source) for source in VARIANTS]
    inputs = [randn(rows, 64, seed=rows) for rows in (1, 3, 17, 40, 200)]
    cases = [(tenant, x) for tenant in tenants for x in inputs]
    direct = [t.interpreter.call(model.program.instantiate(), x).tolist() for t, x in cases]
    for _ in range(10):
        with gathering(model):
            futures = [tenant.submit(x=x) for tenant, x in cases]
        assert [future.result()["output"].tolist() for future in futures] == direct
    assert max(model._scheduler.batch_sizes) > 1


def test_a_pure_tenant_runs_its_requests_together_and_another_one_at_a_time(start, llama, gate):
    pure = start(llama, "pyinterp.current_tenant().declare(pure=True)" + at(0, gate.code))
    started = [generate(pure, [n]) for n in range(2)]
    for _ in started:
        gate.await_arrival()
    unknown = start(llama, at(0, gate.code))
    started += [generate(unknown, [n]) for n in range(2)]
    gate.await_arrival()
    assert unknown._status()[1:3] == (1, 1)


def test_a_stuck_handler_drops_out_of_the_batch_and_still_finishes(start, llama, gate):
    plain, stuck = start(llama), start(llama, at(30, gate.code))
    expected = finished(plain, [1], 200).bits
    others, late = [generate(plain, [1], 200) for _ in range(3)], generate(stuck, [1], 200)
    gate.await_arrival()
    assert [bits(each) for each in (*others, generate(plain, [1], 200))] == [expected] * 4
    gate.open()
    assert bits(late) == expected


@pytest.mark.parametrize(
    ("code", "error"), [("{}['gone']", KeyError), ("while True: pass", TimedOut)]
)
def test_a_handler_that_fails_or_spins_costs_only_its_own_request(start, llama, code, error):
    plain, bad = start(llama), start(llama, at(20, code), timeout=2)
    expected = finished(plain, [1], 100).bits
    failing, passing = generate(bad, [1], 100), [generate(plain, [1], 100) for _ in range(3)]
    assert [bits(each) for each in passing] == [expected] * 3
    with pytest.raises(error):
        bits(failing)
    assert finished(bad, [1], 5).bits == expected[:5]


def test_an_interrupt_stops_a_request_wherever_it_is(start, llama, gate):
    tenant = start(llama, at(3, gate.code))
    generation = generate(tenant, [1], 100)
    gate.await_arrival()
    tenant.interpreter.interrupt()
    gate.open()
    with pytest.raises(pyinterp.Interrupted):
        bits(generation)


def test_a_slow_tenant_runs_alone_until_it_is_quick_again(start, llama):
    source = "pyinterp.current_tenant().declare(request_params={'seconds': 0.0})"
    slow = start(
        llama,
        source + at(0, "__import__('time').sleep(pyinterp.current_request().params['seconds'])"),
    )
    [replica] = slow._replicas.queue.replicas
    finished(slow.with_params(seconds=0.05), [1], 1)
    assert replica.holds_up_others
    wait_until(lambda: finished(slow, [1], 1) and not replica.holds_up_others)


def test_a_tenants_rounding_reaches_no_other_tenant(start, llama):
    plain, rounding = start(llama), start(llama, ROUNDING)
    expected = finished(plain, [1], 50).bits
    together = [generate(tenant, [1], 50) for tenant in (rounding, plain, rounding, plain)]
    assert [bits(each) for each in together][1::2] == [expected] * 2


def test_tenants_take_turns_however_many_requests_each_has(start):
    model = pyinterp.load_model(layered(8, 256))
    many, one, x = start(model, concurrency=400), start(model), randn(128, 256)
    many.run(x=x)  # This packs the weights.
    order, futures = [], []
    for tenant in [many] * 400 + [one] * 4:
        futures.append(tenant.submit(x=x))
        futures[-1].add_done_callback(lambda _, tenant=tenant: order.append(tenant))
    wait_until(lambda: len(order) == len(futures))
    assert one not in order[-20:]


def test_the_profile_covers_the_matmuls_of_a_batch(start):
    tenant = start(pyinterp.load_model(layered(2, 64)))
    tenant.interpreter.exec("import pyinterp; profile = pyinterp.profile().__enter__()")
    tenant.run(x=X)
    tenant.interpreter.exec("profile.__exit__(None, None, None)")
    calls = tenant.interpreter.eval("{r.operator: r.calls for r in profile.rows(by='operator')}")
    assert (calls["fused linear+relu"], calls["fused linear+add"]) == (2, 2)


def test_closing_a_long_queue_fails_every_request(start, gate):
    model = pyinterp.load_model(layered(1, 64))
    tenant = start(model, f"pyinterp.after('aten::relu', lambda *_: ({gate.code}) and None)")
    futures = [tenant.submit(x=X) for _ in range(5000)]
    gate.await_arrival()
    tenant._begin_close(drain=False)
    assert {type(future.exception()).__name__ for future in futures} == {"Unavailable"}


def test_idle_tenants_hold_no_threads_and_a_forked_child_starts_its_own():
    script = """if True:
        import os, sys, warnings, pyinterp
        model = pyinterp.load_model(pyinterp.trace_program(lambda input: -input, pyinterp.ones(1)))
        def answer(tenant): return tenant.run(input=pyinterp.ones(1))["output"].item()
        tenants = [pyinterp.Tenant(model) for _ in range(30)]
        assert {answer(tenant) for tenant in tenants} == {-1}
        print(len(os.listdir("/proc/self/task")), flush=True)
        [tenant.close() for tenant in tenants]
        warnings.simplefilter("ignore")
        if os.fork() == 0:
            os._exit(answer(pyinterp.Tenant(model)) != -1)
        sys.exit(os.wait()[1] != 0)
    """
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, env=environment, timeout=120
    )
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) < 16
