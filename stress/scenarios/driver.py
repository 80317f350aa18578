"""Runs a scenario's workers, in the child process, and reports their progress."""

import contextlib
import itertools
import json
import os
import random
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pyinterp
from pyinterp import _C
from scenarios.signing import BASE, Checker, neg, probe, sign_probe, signature, signed
from settings import REPORT_PREFIX, Settings

type Step = Callable[[random.Random, Checker], object]


@dataclass
class Worker:
    step: Step
    rng: random.Random
    cycling: bool
    least: int
    check: Checker = field(default_factory=Checker)
    steps: int = 0
    beats: int = 0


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


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


class Run:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.check = Checker()
        """For the main thread, before and after the workers run."""
        self.cleanup = contextlib.ExitStack()
        self._owners = itertools.count(1)
        self._main_owner = self.new_owner()
        self._workers: list[Worker] = []
        self._stop = threading.Event()
        self._calls_are_ahead = False
        self._growth = 0.0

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

    def spawn(self, step: Step, *, cycling: bool = False, least: int = 1) -> None:
        """Repeat `step` on a thread, at least `least` times.

        A cycling step creates and closes one interpreter.
        """
        rng = random.Random(f"{self.settings.seed}/{len(self._workers)}")
        self._workers.append(Worker(step, rng, cycling, least))

    def watch(self, tenant: Tenant) -> None:
        """Keep checking that a tenant sees its own signature."""
        self.spawn(lambda _, check: tenant.probe(check, 2000))

    def _work(self, worker: Worker) -> None:
        try:
            while not self._stop.is_set():
                if self._calls_are_ahead and not worker.cycling:
                    self._stop.wait(0.1)
                else:
                    worker.step(worker.rng, worker.check)
                    worker.steps += 1
                worker.beats += 1
        except BaseException:
            worker.check.add((0, 1, [traceback.format_exc()]))

    def _totals(self) -> tuple[Checker, int]:
        total = Checker()
        for check in [self.check, *(worker.check for worker in self._workers)]:
            total.add(check.tally())
        return total, sum(worker.steps for worker in self._workers if worker.cycling)

    def report(self, *, finished: bool = False) -> None:
        """Tell the watchdog that the run is alive."""
        total, cycles = self._totals()
        line = {
            "checked": total.checked,
            "wrong": total.wrong,
            "examples": total.examples,
            "cycles": cycles,
            "growth_mb": self._growth,
            "finished": finished,
        }
        print(f"\n{REPORT_PREFIX}{json.dumps(line)}", flush=True)

    def _supervise(self) -> None:
        wanted, end = self.settings, time.monotonic() + self.settings.duration
        beats, warm = [0] * len(self._workers), None
        while True:
            time.sleep(0.1)
            total, cycles = self._totals()
            if total.wrong:
                return
            # Callers wait for the cycles, so that both go on until the end of a long run.
            if wanted.calls and cycles < wanted.cycles:
                self._calls_are_ahead = total.checked / wanted.calls > cycles / wanted.cycles + 0.02
            else:
                self._calls_are_ahead = False
            # One stuck worker silences the reports, however busy the rest are.
            now = [worker.beats for worker in self._workers]
            if all(new > old for new, old in zip(now, beats, strict=True)):
                beats, warm = now, warm or resident_mb()
                self._growth = resident_mb() - warm
                self.report()
                enough = total.checked >= wanted.calls and cycles >= wanted.cycles
                covered = all(worker.steps >= worker.least for worker in self._workers)
                if enough and covered and time.monotonic() >= end:
                    return

    def execute(self) -> bool:
        """Run the workers, close everything, and say whether every result was right."""
        if self.settings.cycles and not any(worker.cycling for worker in self._workers):
            raise SystemExit("--cycles needs a scenario that creates interpreters, such as mixed")
        threads = [
            threading.Thread(target=self._work, args=[worker], daemon=True)
            for worker in self._workers
        ]
        with self.cleanup:
            for thread in threads:
                thread.start()
            self._supervise()
            self._stop.set()
            self.report()
            for thread in threads:
                thread.join()
        self.check.add(probe(BASE, 1))
        self.check.equal("trampolines left behind", _C.trampolines(), [])
        self.report(finished=True)
        return not self._totals()[0].wrong
