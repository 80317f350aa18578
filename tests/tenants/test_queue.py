"""A tenant's queue, time-outs, replaced interpreters and closing."""

import concurrent.futures
import subprocess
import sys
import threading
from contextlib import ExitStack
from dataclasses import dataclass

import pytest
from serve.server import wait_until

from pyinterp import tensor
from pyinterp._errors import Abandoned, QueueFull, Unavailable
from pyinterp._tenants import inside, replica_set
from pyinterp._tenants.tenant import Tenant

from .waiting import replace_interpreter, time_out

GOOD, HELD, LOOPS = tensor(1), tensor(-1), tensor(-2)
FILE = """
params, spoiled = pyinterp.current_tenant().params, False
@pyinterp.override("aten::neg")
def neg(base, x):
    global spoiled
    if x.item() == -1:
        open(params["gate"]).read()
    if x.item() == -2:
        spoiled = True
        open(params["looping"], "w").close()
        while True: pass
    if x.item() < -2:  # One system call, which fills the pipe and never ends.
        open(params["gate" if x.item() == -3 else "looping"], "wb", buffering=0).write(bytes(2**22))
    return x * 100 if spoiled and x.item() > 0 else base(x)
"""


@pytest.fixture
def gated(start, pipe):
    """A HELD request runs until the test has opened the gate and closed it; LOOPS never ends."""

    def gated(**keywords):
        gate, looping = pipe("gate"), pipe("looping")
        tenant = start(file=FILE, params={"gate": str(gate), "looping": str(looping)}, **keywords)
        return tenant, gate, looping

    return gated


def answer(future):
    return future.result()["output"].item()


def test_a_full_queue_refuses_and_a_cancelled_request_frees_its_place(gated):
    tenant, gate, _ = gated(queue_size=1)
    running = tenant.submit(x=HELD)
    with gate.open("w"):
        waiting = tenant.submit(x=GOOD)
        with pytest.raises(QueueFull):
            tenant.submit(x=GOOD)
        assert tenant._status()[1:3] == (1, 1)
        assert waiting.cancel() and not running.cancel()
        assert concurrent.futures.wait([waiting]).done
        last = tenant.submit(x=GOOD)
    assert (answer(running), answer(last), tenant.registrations()[0].calls) == (1, -1, 2)


def test_with_no_queue_one_request_after_another_is_never_refused(start):
    tenant = start(queue_size=0)
    assert {tenant.run(x=GOOD)["output"].item() for _ in range(300)} == {-1}


def test_a_time_out_replaces_the_interpreter_that_it_interrupted(gated):
    tenant, _, looping = gated()
    first = tenant.interpreter.id
    stuck, behind = tenant.submit(x=LOOPS), tenant.submit(x=GOOD)
    looping.read_text()
    time_out(tenant, stuck)
    assert (stuck.exception().stage, answer(behind)) == ("running", -1)
    assert tenant.interpreter.id != first and tenant._status().set_aside == 0


def test_a_time_out_in_the_queue_costs_no_interpreter(gated):
    tenant, gate, _ = gated(timeout=0.05)
    first = tenant.interpreter.id
    running = tenant._submit(
        lambda request: request.call(inside.forward, {"x": HELD}), deadline=float("inf")
    )
    with gate.open("w"), pytest.raises(TimeoutError, match=r"after 0.05 s.* in the queue"):
        tenant.run(x=GOOD)
    assert answer(running) == 1 and tenant.interpreter.id == first


def test_a_time_out_spares_the_other_requests_in_its_replica(gated):
    tenant, gate, looping = gated(concurrency=2)
    spared = tenant.submit(x=HELD)
    with gate.open("w"):
        stuck = tenant.submit(x=LOOPS)
        looping.read_text()
        time_out(tenant, stuck)
        assert answer(tenant.submit(x=GOOD)) == -1
    assert answer(spared) == 1


def test_stuck_interpreters_are_replaced_only_so_often(gated, monkeypatch):
    monkeypatch.setattr(replica_set, "STUCK_SECONDS", 0.05)
    monkeypatch.setattr(replica_set, "MAX_STUCK", 2)
    tenant, *pipes = gated()
    with ExitStack() as stack:
        for value, pipe in zip((-3, -4), pipes, strict=True):
            job = tenant.submit(x=tensor(value))
            stack.enter_context(pipe.open("rb", buffering=0)).read(1)
            behind = tenant._submit(lambda request: "served")
            time_out(tenant, job)
            concurrent.futures.wait([behind])
        assert isinstance(behind.exception(), Unavailable)
        assert (tenant._status().replicas, tenant._status().set_aside) == (0, 2)
        with pytest.raises(Unavailable, match="no interpreter left"):
            tenant.run(x=GOOD)
        tenant.close()


def test_a_tenant_serves_again_once_its_stuck_interpreter_has_ended(gated, monkeypatch):
    monkeypatch.setattr(replica_set, "STUCK_SECONDS", 0.05)
    monkeypatch.setattr(replica_set, "MAX_STUCK", 1)
    tenant, gate, _ = gated()
    job = tenant.submit(x=tensor(-3))
    with gate.open("rb", buffering=0) as reader:
        reader.read(1)
        behind = tenant.submit(x=GOOD)
        time_out(tenant, job)
        assert isinstance(behind.exception(), Unavailable)
    wait_until(lambda: tenant._status().replicas == 1)
    assert answer(tenant.submit(x=GOOD)) == -1


def test_a_replacement_has_the_params_that_the_tenant_started_with(start):
    @dataclass
    class Settings:
        by: int

    plain, custom = {"deep": {"by": [2]}}, {"settings": Settings(2)}
    tenants = [start(params=params) for params in (plain, custom)]
    plain["deep"]["by"][0] = custom["settings"].by = 50
    params = "__import__('pyinterp').current_tenant().params"
    for tenant, path in zip(tenants, ("['deep']['by'][0]", "['settings'].by"), strict=True):
        replace_interpreter(tenant)
        assert tenant.interpreter.eval(params + path) == 2


def test_an_abandoned_request_stops_at_its_next_call(start):
    tenant, entered, abandoned = start(), threading.Event(), threading.Event()
    first = tenant.interpreter

    def body(request):
        entered.set()
        abandoned.wait()
        request.call("builtins:exec", "import sys; sys.went_on = True", {})

    job = tenant._submit(body)
    entered.wait()
    job.abandon()
    assert isinstance(job.exception(), Abandoned)
    abandoned.set()
    tenant.run(x=GOOD)
    assert not first.eval("hasattr(__import__('sys'), 'went_on')")


def test_a_file_that_never_ends_meets_load_timeout(start):
    with pytest.raises(TimeoutError, match="load_timeout"):
        start(file="while True: pass", load_timeout=0.2)


def test_close_fails_what_it_has_and_refuses_more(gated):
    tenant, _, looping = gated()
    futures = [tenant.submit(x=LOOPS), tenant.submit(x=GOOD)]
    looping.read_text()
    tenant.close()
    assert [type(future.exception(0)) for future in futures] == [Unavailable] * 2
    with pytest.raises(Unavailable, match="is closed"):
        tenant.run(x=GOOD)


def test_draining_and_dropping_both_finish_what_was_admitted(start):
    drained = start()
    dropped = Tenant(drained.model)
    futures = [tenant.submit(x=GOOD) for tenant in (drained, dropped) for _ in range(20)]
    closed = dropped._replicas.closed
    del dropped
    drained.close(drain=True)
    closed.result()
    assert all(future.done() for future in futures) and set(map(answer, futures)) == {-1}


def test_a_callback_may_close_its_tenant(gated):
    tenant, gate, _ = gated()
    future = tenant.submit(x=HELD)
    future.add_done_callback(lambda _: tenant.close())
    gate.write_text("")
    tenant._replicas.closed.result()
    assert answer(future) == 1


@pytest.mark.parametrize("request_ends_first", [False, True])
def test_exit_does_not_wait_for_a_tenant_that_was_left_running(write, pipe, request_ends_first):
    looping = pipe("looping")
    model = (
        f"load = dict\ndef forward(w):\n  open({str(looping)!r}, 'w').close()\n  while True: pass"
    )
    script = f"""
        import atexit
        if {request_ends_first}:  # Registered before pyinterp's exit function, it runs after it.
            atexit.register(lambda: running.exception())
        import pyinterp
        tenant = pyinterp.Tenant(pyinterp.load_model({str(write("m.py", model))!r}), timeout=600)
        running, waiting = tenant.submit(), tenant.submit()
        open({str(looping)!r}).read()
    """
    done = subprocess.run(
        [sys.executable, write("main.py", script)], capture_output=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, b"")
