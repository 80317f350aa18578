"""A tenant's one queue: admission, slots, deadlines and stopping."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from types import GeneratorType
from typing import Any, NamedTuple

from pyinterp._engine import executor
from pyinterp._engine.executor import Job, lock
from pyinterp._engine.request import Replica, Request, Work, abandoned
from pyinterp._engine.scheduler import Scheduler, wake_waiters
from pyinterp._errors import Abandoned, QueueFull, TimedOut, Unavailable


class Load(NamedTuple):
    waiting: int
    running: int


class Queue:
    """Callers only add to and remove from its sets and its deque, which are atomic steps."""

    def __init__(
        self, name: str, scheduler: Scheduler, size: int | None, timeout: float | None
    ) -> None:
        self.name, self.size, self.timeout = name, size, timeout
        self.scheduler = scheduler
        self.turns = [0, 0]  # The scheduler's counts of the rows that it has been given.
        # The tenant keeps these up to date, under the lock.
        self.replicas: list[Replica] = []  # those that take requests
        self.slots = 0  # of all its replicas, those that are being replaced included
        self.refusal: str | None = None  # why it admits nothing for now, as in "has no ..."
        self.is_closed = False

        self._admitted: set[Request] = set()  # They count against `size`.
        self._unfinished: set[Request] = set()
        self._waiting: deque[Request] = deque()  # and perhaps some that have been stopped
        self._next_deadline = math.inf
        self._on_empty: Callable[[], None] | None = None

    # What callers do.

    def new_request(self, deadline: float | None, params: Mapping[str, Any]) -> Request:
        """`deadline` is by time.monotonic, and None stands for the tenant's `timeout` from now."""
        if deadline is None:
            deadline = time.monotonic() + (self.timeout or math.inf)
        return Request(self, deadline, params)

    def admit(self, request: Request, *others: Request) -> None:
        """If this raises, or a request is never started, the caller abandons it.

        `others` have the same deadline, and do not count against `size`.
        """
        # Added first: a tenant that is closing then either sees the request, or is seen here.
        self._unfinished.update([request, *others])
        self._admitted.add(request)
        if self.is_closed or self.refusal:
            raise self.unavailable()
        if self.size is not None and len(self._admitted) > self.slots + self.size:
            raise QueueFull(f"the queue of tenant {self.name!r} is full ({self.size} requests)")
        if request.deadline < math.inf and not (
            time.monotonic() < self._next_deadline <= request.deadline
        ):
            self._expire_at(request.deadline)

    def enqueue(self, request: Request) -> None:
        self._waiting.append(request)
        # Whatever starts the first goes on to those behind it.
        with suppress(IndexError):
            if self._waiting[0] is request:
                executor.submit(self.start_waiting)

    def abandon(self, request: Request) -> None:
        request.stays_admitted = False
        self._admitted.discard(request)
        if request in self._unfinished:
            request.stopped_by = request.stopped_by or abandoned()
            executor.submit(partial(self.stop, [request], abandoned))

    def unavailable(self, _: Request | None = None) -> Unavailable:
        why = "is closed" if self.is_closed else self.refusal or "had no interpreter left"
        return Unavailable(f"tenant {self.name!r} {why}")

    def load(self) -> Load:
        stages = [each.stage for each in self._unfinished.copy() if each.body or each.work]
        return Load(len(stages) - stages.count("running"), stages.count("running"))

    # Starting and finishing, on the executor.

    def start_waiting(self) -> Job | None:
        """Gives a job that starts one request, and submits the others'."""
        with lock:
            started = list(iter(self._next_to_start, None))
        jobs = [partial(self.scheduler.drive, request) for request in started]
        for job in jobs[1:]:
            executor.submit(job)
        return jobs[0] if jobs else None

    def _next_to_start(self) -> Request | None:
        while self._waiting:
            request = self._waiting[0]
            free = [each for each in self.replicas if len(each.running) < each.slots]
            if request.stopped_by is None and (self.refusal or not free):
                break
            self._waiting.popleft()
            if request.stopped_by is not None or request.deadline <= time.monotonic():
                continue  # `stop` fails it.
            if not request.set_running_or_notify_cancel():
                request.stage = "over"
                self._release(request)
                continue
            request.replica = min(free, key=lambda each: len(each.running))
            request.replica.running.add(request)
            request.stage, request.work = "running", self._work(request)
            return request
        return None

    def _work(self, request: Request) -> Work[Any]:
        body, request.body = request.body, None
        request.check()
        assert body is not None
        if request.prepare:
            request.prepare(request)
        slots = request.replica.slots
        request.replica.begin(request)
        if request.replica.slots > slots:  # It has turned out to be pure.
            executor.submit(self.start_waiting)
        result = body(request)
        del body
        return (yield from result) if isinstance(result, GeneratorType) else result

    def finish(self, request: Request, result: Any, error: BaseException | None) -> None:
        """Its work has ended. This runs the Future's callbacks."""
        with lock:
            replica, is_unsettled = request.replica, request.stage != "over"
            request.stage, request.work = "over", None
            vars(request).pop("native", None)
            del request.replica
            replica.running.remove(request)
            replica.request_left()
            # Before the result, or the caller's next request could find this one still counted.
            self._release(request)
        if self._waiting:
            executor.submit(self.start_waiting)
        if is_unsettled:
            request.settle(result, request.stopped_by or error)

    def _release(self, request: Request) -> None:
        request.body = request.prepare = None
        self._unfinished.discard(request)
        if not request.stays_admitted:
            self._admitted.discard(request)
        if self._on_empty:
            self.when_empty(self._on_empty)

    def when_empty(self, function: Callable[[], None]) -> None:
        """Calls it once no request is left. Both need the lock."""
        self._on_empty = function if self._unfinished else None
        if not self._on_empty:
            function()

    # Stopping, on the executor.

    def stop_all(self) -> Job | None:
        return self.stop(self._unfinished.copy(), self.unavailable)

    def stop_waiting(self) -> Job | None:
        waiting = [each for each in self._unfinished.copy() if each.stage != "running"]
        return self.stop(waiting, self.unavailable)

    def stop(self, requests: Iterable[Request], why: Callable[[Request], Exception]) -> Job | None:
        """Fail them at once. Their work ends at its next step, or else it is interrupted."""
        for request in requests:
            with lock:
                if request.stage == "over":
                    continue
                reason = request.stopped_by = request.stopped_by or why(request)
                was_running, request.stage = request.stage == "running", "over"
                if was_running:
                    patience = request.patience if isinstance(reason, Abandoned) else 0
                    _interrupt_after(request, patience)
                    request.replica.request_left()
                self._release(request)
            if was_running:
                self.scheduler.drop_stopped()
            # Of a cancelled request, this is how `concurrent.futures.wait` hears.
            if was_running or request.set_running_or_notify_cancel():
                request.settle(None, reason)
        wake_waiters()
        return self.start_waiting

    def _expire_at(self, when: float) -> None:
        executor.call_at(when, partial(executor.submit, self._expire), key=self)
        self._next_deadline = when

    def _expire(self) -> Job | None:
        now, requests = time.monotonic(), self._unfinished.copy()
        earliest = min(
            (each.deadline for each in requests if each.deadline > now), default=math.inf
        )
        if earliest < math.inf:
            # Each look takes time in proportion to the queue, so a long one gets fewer.
            self._expire_at(max(earliest, now + len(requests) * 2e-6))
        return self.stop([each for each in requests if each.deadline <= now], self._timed_out)

    def _timed_out(self, request: Request) -> TimedOut:
        after = f" after {self.timeout:g} s" if self.timeout else ""
        stage = (
            "running" if request.stage == "running" else "waiting" if request.body else "admitted"
        )
        state = {"admitted": "arriving", "waiting": "in the queue"}.get(stage, stage)
        if request.waits_for_memory:
            state = "waiting for memory for its KV cache (PYINTERP_CACHE_BYTES)"
        error = TimedOut(f"tenant {self.name!r} timed out{after}, with the request {state}")
        error.stage, error.state = stage, state
        return error


def _interrupt_after(request: Request, seconds: float) -> None:
    def interrupt() -> None:
        with lock:
            if request.work is None:
                return
            if request.busy_since is None:  # It is between two calls, and its end may yet hang.
                _interrupt_after(request, request.patience)
            else:
                request.replica.interrupt(request)

    executor.call_at(time.monotonic() + seconds, interrupt)
