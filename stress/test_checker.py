"""The suite can fail: it flags a wrong signature, a crash, a hang and a leak."""

import sys
from pathlib import Path

import pyinterp
from pyinterp._stress.watchdog import supervise
from scenarios import tables, threads
from scenarios.signing import BASE, probe, sign_probe, signature

HERE = Path(__file__).parent
ARGUMENTS = ["--interpreters=2", "--duration=1000", "--seed=7"]


def scenario_after(code, name):
    """The command of a scenario that is sabotaged first."""
    program = f"import sys; sys.path[0] = {str(HERE)!r}\n{code}\nimport run; sys.exit(run.main())"
    return [sys.executable, "-c", program, name, *ARGUMENTS]


def test_checker_flags_the_signature_of_another_tenant():
    with pyinterp.Interpreter() as tenant:
        tenant.call(sign_probe, 2)
        assert tenant.call(probe, signature(2), 10) == (10, 0, [])
        checked, wrong, examples = tenant.call(probe, signature(1), 10)
        assert (checked, wrong) == (10, 10)
        assert "got handler 0 of tenant 2, expected handler 0 of tenant 1" in examples[0]
        assert tenant.call(tables.stand_by)[1] > 0
        assert tenant.call(tables.write, 1, 0)[1] > 0


def test_checker_flags_a_handler_that_outlives_its_removal(monkeypatch):
    monkeypatch.setattr(threads.Versions, "begun", 5)
    assert threads.Versions.allows(5, signature(1, 5), owner=1)
    assert not threads.Versions.allows(5, signature(1, 1), owner=1)
    assert not threads.Versions.allows(5, signature(2, 5), owner=1)
    assert not threads.Versions.allows(5, BASE, owner=1)


def test_override_that_reaches_every_interpreter_fails_the_run():
    leak = """
import pyinterp
lib = pyinterp.library.Library("aten", "IMPL", scope="process")
lib.impl("neg", lambda x: x, "OverrideCPU")
"""
    outcome = supervise(scenario_after(leak, "tables"), patience=120)
    assert outcome.wrong > 0
    assert not outcome.crashed and not outcome.hung
    assert "got 1.0, expected the base kernel" in outcome.explain()
    assert "--seed=7" in outcome.explain()


def sabotaged_step(statement):
    return f"""
import os, threading, scenarios.tables as tables
def start(run, interpreters):
    run.report()
    run.spawn(lambda rng, check: None)
    run.spawn(lambda rng, check: {statement})
tables.start = start
"""


def test_leak_of_one_object_in_each_closed_interpreter_fails_the_run():
    leak = """
import scenarios.tables as tables
def start(run, interpreters):
    def cycle(rng, check):
        tenant = run.new_tenant()
        tenant.interpreter.exec("import ctypes; ctypes.pythonapi.Py_IncRef(ctypes.py_object([]))")
        tenant.probe(check)
        tenant.close()
    run.spawn(cycle, cycling=True)
tables.start = start
"""
    outcome = supervise([*scenario_after(leak, "tables"), "--duration=0"], patience=120)
    assert not (outcome.wrong or outcome.crashed or outcome.hung)
    assert outcome.grew()


def test_idle_memory_of_large_tensors_is_not_growth():
    burst = """
import pyinterp, scenarios.tables as tables
def start(run, interpreters):
    def step(rng, check):
        if run._warm:
            tensors = [pyinterp.ones(1 << 18) for _ in range(24)]
    run.spawn(step)
tables.start = start
"""
    outcome = supervise([*scenario_after(burst, "tables"), "--duration=1"], patience=120)
    assert not (outcome.wrong or outcome.crashed or outcome.hung)
    assert not outcome.grew()


def test_crash_is_reported_with_its_native_stack():
    outcome = supervise(scenario_after(sabotaged_step("os.abort()"), "tables"), patience=120)
    assert outcome.crashed
    assert "SIGABRT" in outcome.explain()
    assert "C stack trace" in outcome.explain()


def test_one_stuck_worker_among_busy_ones_is_a_hang():
    stuck = sabotaged_step("threading.Event().wait()")
    outcome = supervise(scenario_after(stuck, "tables"), patience=5)
    assert outcome.hung and not outcome.crashed
    assert "Thread" in outcome.stacks or "gdb" in outcome.stacks
