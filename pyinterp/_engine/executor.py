"""The process's threads for requests: an executor that grows with its work, and one supervisor.

A caller may be the main thread, where Ctrl-C can land between any two bytecodes. So callers never
take `lock`. They post to a queue, which is one atomic step, and these threads do the rest.
"""

import _thread
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

from pyinterp import _C

log = logging.getLogger("pyinterp.tenants")

# It may give another, which then runs on the same thread and saves waking one.
type Job = Callable[[], Job | None]

IDLE_SECONDS = 2  # after which a thread ends, unless few are left
FEWEST_IDLE = 2

lock = threading.Lock()
"""Guards all queues, schedulers and KV caches. Its holder never waits, or calls a tenant."""


class EndThread(Exception):
    """A job raises it if its thread is no longer fit for other jobs."""


class _Executor:
    def __init__(self) -> None:
        self.jobs: SimpleQueue[Job] = SimpleQueue()
        self.timers: SimpleQueue[tuple[Hashable, float, Callable[[], object] | None]] = (
            SimpleQueue()
        )
        self.is_started = False
        self._counting = threading.Lock()
        self._idle = 0

    def supervise(self) -> None:
        with self._counting:
            if self.is_started:
                return
            self.is_started = True
        self._add_thread()
        due: dict[Hashable, tuple[float, Callable[[], object]]] = {}
        while True:
            try:
                self._wait_for_timers(due)
            except Exception:
                with suppress(MemoryError):
                    log.exception("the engine's supervisor failed")

    def _wait_for_timers(self, due: dict[Hashable, tuple[float, Callable[[], object]]]) -> None:
        earliest = min((when for when, _ in due.values()), default=math.inf)
        try:
            seconds = min(max(earliest - time.monotonic(), 0), 86400)
            key, when, function = self.timers.get(timeout=seconds)
            if function is None:
                due.pop(key, None)
            elif key not in due or when < due[key][0]:
                due[key] = when, function
        except Empty:
            pass
        now = time.monotonic()
        for key in [key for key, (when, _) in due.items() if when <= now]:
            due.pop(key)[1]()

    def _add_thread(self) -> None:
        """Makes sure that one is idle, since any job may block."""
        with self._counting:
            if self._idle:
                return
            self._idle = 1
        self._start_worker(threading.Event())

    def _start_worker(
        self, begun: threading.Event, last: _thread._ThreadHandle | None = None
    ) -> None:
        """With memory short, a thread may not start, or may die before its first line."""
        if begun.is_set():
            return
        if last is None or last.is_done():
            with suppress(RuntimeError, MemoryError):
                last = _thread.start_joinable_thread(partial(self._work, begun), daemon=True)
        call_at(time.monotonic() + 0.1, partial(self._start_worker, begun, last))

    def _work(self, begun: threading.Event) -> None:
        begun.set()
        while True:
            try:
                jobs = [self.jobs.get(timeout=IDLE_SECONDS if self._idle > FEWEST_IDLE else None)]
            except Empty:
                jobs = []
            with self._counting:
                if not jobs and self._idle <= FEWEST_IDLE:
                    continue
                self._idle -= 1
            if not jobs:
                return
            self._add_thread()
            if not _run(jobs.pop()):
                return
            with self._counting:
                self._idle += 1


def _run(job: Job | None) -> bool:
    try:
        while job:
            job = job()
    except EndThread:
        return False
    except Exception:
        log.exception("a job of the engine failed")
    return True


_executor = _Executor()


def _after_fork() -> None:
    global _executor
    _executor = _Executor()
    if lock.locked():
        lock.release()


os.register_at_fork(after_in_child=_after_fork)


def start() -> None:
    if not _executor.is_started:
        _C.require_memory(0, "the engine's threads")
        _thread.start_new_thread(_executor.supervise, ())


def submit(job: Job | None) -> None:
    if job:
        _executor.jobs.put(job)


def call_at(when: float, function: Callable[[], object], key: Hashable = None) -> None:
    """The supervisor calls it at `when`, by time.monotonic, so it must not block.

    Of the timers with one key, which is the function unless given, only the earliest is kept.
    """
    _executor.timers.put((key or function, when, function))


def cancel(key: Hashable) -> None:
    _executor.timers.put((key, 0, None))
