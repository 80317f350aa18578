"""Runs a stress test's workers, in the child process, and reports to the watchdog."""

import contextlib
import gc
import json
import os
import random
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pyinterp import _C
from pyinterp._stress.checker import Checker
from pyinterp._stress.watchdog import REPORT_PREFIX

# Growth is measured from this share of the run on, once caches have filled, as in stress/host.
WARM_UP = 0.2
LONGEST_REST = 5.0


@dataclass
class Worker[C]:
    step: Callable[[random.Random, C], object]
    rng: random.Random
    cycling: bool
    least: int
    bulk: bool
    on_main_thread: bool
    check: C
    steps: int = 0
    beats: int = 0
    paused: bool = False


def resident_mb() -> float:
    """Without cached prefixes, garbage, or what is free and not yet given back to the system."""
    from pyinterp._engine import executor, kv_cache  # Tenants import this module, and not NumPy.

    with executor.lock:
        kv_cache.forget_prefixes()
    gc.collect()
    _C.trim_memory()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


@dataclass(frozen=True)
class Goal:
    """A run goes on until it has reached all of these."""

    duration: float
    calls: int = 0
    cycles: int = 0
    measured_cycles: int = 0  # after the warm-up, if any worker cycles


class Run[C: Checker]:
    def __init__(self, seed: int, goal: Goal, new_checker: Callable[[], C]) -> None:
        self._seed, self._goal, self._new_checker = seed, goal, new_checker
        self.stage = ""
        """What it is doing, for whoever watches."""
        self.check = new_checker()
        """For the main thread, before and after the workers run."""
        self.cleanup = contextlib.ExitStack()
        self._workers: list[Worker[C]] = []
        self._stop = threading.Event()
        self._pausing = False
        self._began = 0.0
        # See _pace.
        self._calls_are_ahead = self._cycles_are_behind = False
        self._rest = 0.0
        # Resident memory and the cycles so far, at the end of the warm-up.
        self._warm: tuple[float, int] | None = None
        self._growth, self._measured_cycles = 0.0, 0

    def spawn(
        self,
        step: Callable[[random.Random, C], object],
        *,
        cycling: bool = False,
        least: int = 1,
        bulk: bool = False,
        on_main_thread: bool = False,
    ) -> None:
        """Repeat `step` on a thread, at least `least` times. No step may wait for another's.

        A cycling step creates and closes one interpreter. A bulk step checks many cheap calls. One
        worker may have the main thread, which alone gets signals.
        """
        rng = random.Random(f"{self._seed}/{len(self._workers)}")
        check = self._new_checker()
        self._workers.append(Worker(step, rng, cycling, least, bulk, on_main_thread, check))

    def rest(self, seconds: float) -> None:
        """Sleep, but not past the end of the run."""
        self._stop.wait(seconds)

    def check_end(self) -> None:
        """Called once all is closed."""

    def _work(self, worker: Worker[C]) -> None:
        try:
            while not self._stop.is_set():
                worker.paused = False
                if self._pausing or (worker.bulk and self._calls_are_ahead):
                    worker.paused = True
                    time.sleep(0.02)
                else:
                    worker.step(worker.rng, worker.check)
                    worker.steps += 1
                    self._rest_after_step(worker)
                worker.beats += 1
        except BaseException:
            worker.check.add((0, 1, [traceback.format_exc()]))
        worker.paused = True

    def _rest_after_step(self, worker: Worker[C]) -> None:
        is_needed = worker.bulk or (worker.cycling and self._cycles_are_behind)
        if self._rest and not is_needed and worker.steps >= worker.least:
            self.rest(self._rest)

    def _totals(self) -> tuple[Checker, int]:
        total = Checker()
        for check in [self.check, *(worker.check for worker in self._workers)]:
            total.add(check.tally())
        return total, sum(worker.steps for worker in self._workers if worker.cycling)

    def report(self, *, finished: bool = False) -> None:
        """Tell the watchdog that the run is alive."""
        total, cycles = self._totals()
        line = {
            "stage": self.stage,
            "checked": total.checked,
            "wrong": total.wrong,
            "examples": total.examples,
            "cycles": cycles,
            "growth_mb": self._growth,
            "measured_cycles": self._measured_cycles,
            "finished": finished,
        }
        print(f"\n{REPORT_PREFIX}{json.dumps(line)}\n", end="", flush=True)  # in one write

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """For work that may take any time, and that the watchdog should not take for a hang."""

        def keep_reporting() -> None:
            while not done.wait(1):
                self.report()

        done = threading.Event()
        self.report()
        threading.Thread(target=keep_reporting, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _progress(self, checked: int, cycles: int) -> tuple[float, float, float]:
        """The shares of the wanted time, calls and cycles that are done."""
        wanted = self._goal
        seconds = time.monotonic() - self._began
        return (
            seconds / wanted.duration if wanted.duration else 1,
            checked / wanted.calls if wanted.calls else 1,
            cycles / wanted.cycles if wanted.cycles else 1,
        )

    def _pace(self, of_time: float, of_calls: float, of_cycles: float) -> None:
        """Keep time, calls and cycles in step, so that all the work goes on until the end.

        Bulk workers wait while the calls are ahead. While they are behind, the others rest a
        little longer after each step.
        """
        if not self._goal.calls:
            return
        self._calls_are_ahead = of_calls > min(of_time, of_cycles) + 0.02
        self._cycles_are_behind = of_cycles < of_calls
        if of_calls < min(of_time, 1):
            self._rest = min(max(self._rest * 1.1, 0.001), LONGEST_REST)
        else:
            self._rest /= 1.1

    def _end_warm_up(self) -> None:
        # Between steps, so that the same interpreters are alive now as at the end.
        self._pausing = True
        while not all(worker.paused for worker in self._workers):
            time.sleep(0.02)
        self._warm = resident_mb(), self._totals()[1]
        self._pausing = False

    def _has_measured_enough(self, cycles: int) -> bool:
        if self._warm is None:
            return False
        has_cycles = any(worker.cycling for worker in self._workers)
        return not has_cycles or cycles - self._warm[1] >= self._goal.measured_cycles

    def _supervise(self) -> None:
        beats = [0] * len(self._workers)
        while True:
            time.sleep(0.1)
            total, cycles = self._totals()
            if total.wrong:
                return
            progress = self._progress(total.checked, cycles)
            self._pace(*progress)
            # One stuck worker silences the reports, however busy the rest are.
            now = [worker.beats for worker in self._workers]
            if not all(new > old for new, old in zip(now, beats, strict=True)):
                continue
            beats = now
            self.report()
            if not all(worker.steps >= worker.least for worker in self._workers):
                continue
            if min(progress) >= 1 and self._has_measured_enough(cycles):
                return
            if self._warm is None and min(progress) >= WARM_UP:
                self._end_warm_up()

    def _supervise_and_stop(self) -> None:
        try:
            self._supervise()
        finally:
            self._stop.set()
        self.report()

    def execute(self) -> bool:
        """Run the workers, close everything, and say whether every result was right."""
        if self._goal.cycles and not any(worker.cycling for worker in self._workers):
            raise SystemExit("--cycles needs a scenario that creates interpreters, such as mixed")
        threads = [threading.Thread(target=self._supervise_and_stop, daemon=True)]
        for worker in self._workers:
            if not worker.on_main_thread:
                threads.append(threading.Thread(target=self._work, args=[worker], daemon=True))
        with self.cleanup:
            self._began = time.monotonic()
            for thread in threads:
                thread.start()
            for worker in self._workers:
                if worker.on_main_thread:
                    self._work(worker)
            for thread in threads:
                thread.join()
            if self._warm:
                self._growth = resident_mb() - self._warm[0]
                self._measured_cycles = self._totals()[1] - self._warm[1]
        self.check_end()
        self.report(finished=True)
        return not self._totals()[0].wrong
