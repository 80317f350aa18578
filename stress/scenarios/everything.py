"""The Python scenarios, all in one process. For long runs."""

import importlib

from run import SCENARIOS
from scenarios.driver import Run
from scenarios.signing import BASE, probe

# `limit` leaves no interpreter for the others, and the last two test other processes.
LEFT_OUT = ("mixed", "limit", "exits", "shortage")
# Enough that the main GIL, which all the other workers share, is a small part of a step.
CALLS_IN_A_STEP = 200_000


def start(run: Run, interpreters: int) -> None:
    for name in SCENARIOS:
        if name not in LEFT_OUT:
            importlib.import_module(f"scenarios.{name}").start(run, interpreters)

    for tenant in run.tenants(2):
        run.watch(tenant, CALLS_IN_A_STEP)
    for plain in run.tenants(4, signing=False):
        call = plain.interpreter.call
        run.spawn(
            lambda _, check, call=call: check.add(call(probe, BASE, CALLS_IN_A_STEP)),  # type: ignore[misc]
            bulk=True,
        )
