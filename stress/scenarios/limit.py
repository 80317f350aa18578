"""As many interpreters as a process may have, each with its own override. It needs about 4 GB."""

import random

import pyinterp
from scenarios.driver import Run
from scenarios.signing import Checker

LIMIT = 1024


def start(run: Run, interpreters: int) -> None:
    def replace_one(rng: random.Random, check: Checker) -> None:
        check.raises(pyinterp.InterpreterError, f"limited to {LIMIT}", pyinterp.Interpreter)
        last.pop().close()
        last.append(run.new_tenant())
        for tenant in tenants + last:
            tenant.probe(check, 10)

    tenants, last = run.tenants(LIMIT - 1), [run.new_tenant()]
    run.cleanup.callback(lambda: last[0].close())
    run.spawn(replace_one, cycling=True)
