"""The stress test of a user's tenants: each alone, and then all together."""

import random
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from typing import Any

from pyinterp._errors import TimedOut
from pyinterp._stress import alone
from pyinterp._stress.cases import Case
from pyinterp._stress.checker import Checker
from pyinterp._stress.driver import Goal, Run
from pyinterp._stress.subject import Differs, Fault, Subject
from pyinterp._stress.tracing import first_module

CALLERS = 4
MOST_AT_ONCE = 3  # requests from one caller to one tenant
CANCELLED = 0.15
TIMED_OUT = 0.05  # Fewer, since each may cost the tenant its interpreter and what that remembers.
RELOADS = 10  # in a run, at most


class TenantsRun(Run[Checker]):
    def __init__(self, seed: int, duration: float) -> None:
        super().__init__(seed, Goal(duration, measured_cycles=1), Checker)
        self._duration = duration
        self._subjects: list[Subject] = []
        self._failing = threading.Lock()  # The first fault takes it for good.

    def add(
        self, subject: Subject, cases: Sequence[Case], params: Sequence[Mapping[str, Any]]
    ) -> None:
        """Check it alone."""

        def count() -> None:
            self.check.checked += 1
            self.report()

        self._subjects.append(subject)
        self.cleanup.callback(subject.close)
        with self._judging(subject, self.check):
            self.stage = f"Recording the answers of {subject.name}, alone and cold"
            self.report()
            alone.record_answers(subject, cases, params, self.report)
            self.stage = f"Checking {subject.name} for leaks, one request at a time"
            alone.check_in_turn(subject, count)

    def run_together(self) -> bool:
        self.stage = "Running all together, with cancels, time-outs and reloads"
        self.report()
        for _ in range(CALLERS):
            self.spawn(self._call)
        self.spawn(self._reload, cycling=True)
        return self.execute()

    @contextmanager
    def _judging(self, subject: Subject, check: Checker) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            if not self._failing.acquire(blocking=False):
                return
            lines = [f"tenant {subject.name} {fault}"]
            if isinstance(fault, Differs):
                self.stage = f"Tracing a wrong answer of {subject.name}"
                self.report()
                try:
                    lines.append(first_module(subject, fault.case, fault.cached_tokens))
                except Fault as second:
                    lines.append(f"When that was traced, it {second}")
                lines.append(
                    "An answer may depend only on its request. Keep a request's values in "
                    "current_request().state, and declare pure=True only if it holds."
                )
            check.add((0, 1, ["\n".join(lines)]))
            self.report()

    def _call(self, rng: random.Random, check: Checker) -> None:
        if self._failing.locked():
            return self.rest(0.1)
        subject = rng.choice(self._subjects)
        with self._judging(subject, check):
            sent = []
            for record in rng.choices(subject.records, k=rng.randint(1, MOST_AT_ONCE)):
                # Under load it is slower than it was alone.
                fate, delay = rng.random(), rng.uniform(0, 4 * record.seconds)
                deadline = time.monotonic() + delay if fate < TIMED_OUT else None
                request = subject.send(record.case, deadline=deadline)
                if fate > 1 - CANCELLED and not wait([request], timeout=delay).done:
                    request.abandon()
                else:
                    sent.append((record, request, deadline))
            for record, request, deadline in sent:
                if deadline is None or not isinstance(request.exception(), TimedOut):
                    record.check(subject.result(request, record.case))
                    check.checked += 1

    def _reload(self, rng: random.Random, check: Checker) -> None:
        self.rest(self._duration / RELOADS)
        subject = rng.choice(self._subjects)
        if not self._failing.locked():
            with self._judging(subject, check):
                subject.reload()
