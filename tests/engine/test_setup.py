"""Every interpreter of a tenant gets its overrides, or else its requests say that it has not."""

import pytest
from programs.descriptions import layered
from serve.server import wait_until
from tenants.waiting import replace_interpreter, time_out

import pyinterp
from pyinterp._errors import Unavailable

X = pyinterp.ones(1, 8)
CELL = "import pyinterp; pyinterp.after('aten::relu', lambda y, _: y * 2, where='layers.0')"


@pytest.fixture(scope="module")
def mlp():
    return pyinterp.load_model(layered(2, 8))


def answers(tenant, count=1):
    futures = [tenant.submit(x=X) for _ in range(count)]
    return {tuple(future.result()["output"][0].tolist()) for future in futures}


def test_setup_reaches_every_replica_and_replacement(start, mlp):
    by = pyinterp.tensor(2.0)

    def setup():
        pyinterp.after("aten::relu", lambda y, _: y * by, where="layers.0")

    expected = answers(start(mlp, CELL))
    several, one = start(mlp, setup=setup, replicas=2), start(mlp, setup=setup)
    by += 1
    replace_interpreter(one)
    assert answers(several, 40) == answers(one) == expected != answers(start(mlp))
    with pytest.raises(ValueError, match=r"2 replicas.*setup="):
        several.interpreter.exec(CELL)


def test_a_replacement_that_lacks_what_was_added_refuses_until_that_is_done_again(start, mlp):
    tenant = start(mlp)
    tenant.interpreter.exec(CELL)
    expected = answers(tenant)
    job = tenant._submit(lambda request: request.call("builtins:exec", "while True: pass", {}))
    wait_until(lambda: job.busy_since)
    time_out(tenant, job)
    with pytest.raises(Unavailable, match="without the overrides"):
        answers(tenant)
    tenant.interpreter.exec(CELL)
    assert answers(tenant) == expected


def test_so_does_one_that_lacks_what_was_added_during_the_last_request(start, mlp):
    tenant = start(mlp)
    job = tenant._submit(lambda request: request.call("builtins:exec", "while True: pass", {}))
    wait_until(lambda: job.busy_since)
    tenant.interpreter.exec(CELL)
    time_out(tenant, job)
    with pytest.raises(Unavailable, match="without the overrides"):
        answers(tenant)


def test_a_replacement_that_fails_is_tried_again(start, mlp, tmp_path, caplog):
    (needed := tmp_path / "needed").touch()
    tenant = start(mlp, f"open({str(needed)!r}).close()")
    expected = answers(tenant)
    needed.unlink()
    tenant.interpreter.close()
    assert "is closed" in str(tenant.submit(x=X).exception())
    wait_until(lambda: "FileNotFoundError" in caplog.text)
    needed.touch()
    wait_until(lambda: tenant._replicas.queue.replicas)
    assert answers(tenant) == expected


def test_a_hook_that_was_added_twice_is_listed_twice(start, mlp):
    tenant = start(mlp)
    for _ in range(2):
        tenant.interpreter.exec(CELL)
        answers(tenant)
    assert [each.calls for each in tenant.registrations()] == [2, 1]


def test_a_pattern_that_matches_nothing_warns_however_it_was_added(start, mlp, capfd):
    tenant = start(mlp)
    tenant.interpreter.exec(CELL.replace("layers.0", "layer.0"))
    answers(tenant)
    assert "'layer.0'" in capfd.readouterr().err


def test_a_tenant_that_drains_answers_nothing_without_what_was_added(start, mlp):
    tenant = start(mlp)
    tenant.interpreter.exec(CELL)
    job = tenant._submit(lambda request: request.call("builtins:exec", "while True: pass", {}))
    wait_until(lambda: job.busy_since)
    waiting = tenant.submit(x=X)
    closed = tenant._begin_close(drain=True)
    wait_until(lambda: tenant._replicas._state == "draining")
    time_out(tenant, job)
    assert isinstance(waiting.exception(), Unavailable)
    closed.result()
