"""The package's driver, with interpreters that sign their results."""

import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass

import pyinterp
from pyinterp import _C
from pyinterp._stress import driver
from scenarios.signing import BASE, Checker, neg, probe, sign_probe, signature, signed
from settings import Settings

type Step = Callable[[random.Random, Checker], object]

LEAST_MEASURED_CYCLES = 10  # stress/host/main.cpp has the same.


@dataclass(frozen=True)
class Tenant:
    """An interpreter, and the number that it signs with."""

    interpreter: pyinterp.Interpreter
    owner: int

    def probe(self, check: Checker, count: int = 200) -> None:
        check.add(self.interpreter.call(probe, signature(self.owner), count))

    def close(self) -> None:
        # With no time-out, an interpreter that will not close is a hang for the watchdog.
        self.interpreter.close(None)


class Run(driver.Run[Checker]):
    def __init__(self, settings: Settings) -> None:
        goal = driver.Goal(
            settings.duration, settings.calls, settings.cycles, LEAST_MEASURED_CYCLES
        )
        super().__init__(settings.seed, goal, Checker)
        self.settings = settings
        self._owners = itertools.count(1)
        self._main_owner = self.new_owner()

    def new_owner(self) -> int:
        return next(self._owners)

    def sign_main(self) -> float:
        """Override the probe in the main interpreter too, and return the signature."""
        value = signature(self._main_owner)
        self.cleanup.enter_context(pyinterp.override(neg, lambda base, x: signed(value)))
        return value

    def new_tenant(self, *, signing: bool = True) -> Tenant:
        """The caller closes it."""
        owner = self.new_owner()
        tenant = Tenant(pyinterp.Interpreter(f"tenant-{owner}"), owner)
        if signing:
            tenant.interpreter.call(sign_probe, owner)
        return tenant

    def tenants(self, count: int, *, signing: bool = True) -> list[Tenant]:
        """Tenants that last for the whole run."""
        made = []
        for _ in range(count):
            made.append(self.new_tenant(signing=signing))
            self.cleanup.callback(made[-1].close)
            self.report()
        return made

    def watch(self, tenant: Tenant, count: int = 2000) -> None:
        """Keep checking that a tenant sees its own signature."""
        self.spawn(lambda _, check: tenant.probe(check, count), bulk=True)

    def check_end(self) -> None:
        self.check.add(probe(BASE, 1))
        self.check.equal("trampolines left behind", _C.trampolines(), [])
