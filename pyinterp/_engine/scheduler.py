"""A model's scheduler: it drives requests' work, and decides which tasks go in each step.

Short tasks, such as decoding, and long ones, such as prefill, have steps of their own, which take
turns. A long step is paused at a matmul when its time is up, and goes on later, so a chunk of a
prompt can be large enough to run at full speed without holding up anybody's next token.
"""

import math
import time
import traceback
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from pyinterp import _host
from pyinterp._engine import executor
from pyinterp._engine.executor import Job, lock
from pyinterp._engine.request import Request
from pyinterp._errors import blame

SHORT_ROWS = 16  # A task with no more than this costs little beyond reading the weights.
STEP_ROWS = 256
LONG_SHARE = 2  # While short tasks wait, long ones get this many times a short step's time.
WATCH_SECONDS = 0.008

_waiters: list[tuple[Callable[[], bool], Request, Job]] = []


def wake_waiters() -> None:
    """Lets the requests go on whose wait is over, the oldest first."""
    if not _waiters:
        return
    with lock:
        for waiter in sorted(_waiters, key=lambda each: each[1].id):
            is_ready, request, job = waiter
            if request.stopped_by is not None or is_ready():
                _waiters.remove(waiter)
                executor.submit(job)


class Scheduler:
    def __init__(self) -> None:
        self.batch_sizes = Counter[int]()  # how many tasks have ended together, for metrics
        self._ready: list[Request] = []
        self._turns = [0, 0]  # how far the short tasks have got, and the long ones
        self._is_stepping = self._is_watching = False
        self._step: _host.Step | None = None
        self._batch: list[Request] = []
        self._is_long_step = False
        self._long_seconds = 0.0  # what long tasks are owed before the next short step

    # A request's work.

    def drive(self, request: Request, *, has_thread: bool = True) -> Job | None:
        """Take its work to the next wait. Gives what should run next, on a thread of its own."""
        assert request.work is not None
        request.task = request.busy_since = None
        while True:
            try:
                request.check()
                wanted = next(request.work)
            except StopIteration as end:
                return partial(self._finish, request, end.value, None)
            except BaseException as error:
                return partial(self._finish, request, None, blame(error, "pyinterp"))
            if isinstance(wanted, _host.Task):
                request.task = wanted
                with lock:
                    return self._add(request)
            if wanted is None and not has_thread:
                return partial(self.drive, request)
            if wanted is not None:
                with lock:
                    if request.stopped_by is None and not wanted():
                        _waiters.append((wanted, request, partial(self.drive, request)))
                        return None

    def _finish(self, request: Request, result: Any, error: BaseException | None) -> None:
        assert request.work is not None
        try:
            request.work.close()
            request.replica.end(request)
        except Exception as failure:
            error = error or blame(failure, "pyinterp")
        if error is not None:  # Its frames hold the KV cache, and the caller may keep it for long.
            traceback.clear_frames(error.__traceback__)
        request.queue.finish(request, result, error)
        del request, error  # The error's traceback may hold this frame.

    def _add(self, request: Request) -> Job | None:
        assert request.task is not None
        replica = request.replica
        if _may_drop(request):
            return partial(self.drive, request)
        if not replica.may_batch or replica.holds_up_others or not request.task.suits_a_batch:
            return self._add_alone(request)
        self._take_turn(request)
        if not self._is_stepping:
            self._is_stepping = True
            return self._take_steps
        if self._step and self._is_long_step and request.rows <= SHORT_ROWS:
            self._step.pause()
        self._start_watching()
        return None

    def _take_turn(self, request: Request) -> None:
        """Tenants take turns by rows, so one with many requests gets no more than one with few."""
        assert request.task is not None
        queue, request.rows = request.queue, request.task.rows
        is_long = request.rows > SHORT_ROWS
        start = max(queue.turns[is_long], self._turns[is_long])
        request.turn = queue.turns[is_long] = start + max(request.rows, 1)
        self._ready.append(request)

    # Steps. One thread at a time takes them, for as long as there are tasks.

    def _take_steps(self, batch: list[Request] | None = None) -> Job | None:
        while True:
            jobs = self._post_process(batch) if batch else []
            with lock:
                batch, seconds = self._schedule()
                step = self._step
            last = jobs.pop() if jobs and step is None else None
            for job in jobs:
                executor.submit(job)
            if step is None:
                return last
            start = time.monotonic()
            if not step.run(seconds):
                raise executor.EndThread
            self._long_seconds = (
                0 if self._is_long_step else LONG_SHARE * (time.monotonic() - start)
            )

    def _schedule(self) -> tuple[list[Request], float]:
        self._ready.sort(key=lambda request: request.turn)
        short = [each for each in self._ready if each.rows <= SHORT_ROWS]
        long = [each for each in self._ready if each.rows > SHORT_ROWS]
        self._is_long_step = bool(long) and (not short or self._long_seconds > 0)
        self._batch, self._step, rows, now = [], None, 0, time.monotonic()
        for request in long if self._is_long_step else short:
            rows += max(request.rows, 1)
            if self._batch and rows > STEP_ROWS:
                break
            self._batch.append(request)
            request.busy_since = request.busy_since or now
        self._is_stepping = bool(self._batch)
        if self._batch:
            first, is_long = self._batch[0], self._is_long_step
            self._turns[is_long] = max(self._turns[is_long], first.turn - max(first.rows, 1))
            taken = set(self._batch)
            self._ready = [each for each in self._ready if each not in taken]
            tasks = [each.task for each in self._batch if each.task]
            self._step = _host.Step(tasks, 2**31 if self._is_long_step else SHORT_ROWS)
            self._start_watching()
        return self._batch, self._long_seconds if self._is_long_step and short else math.inf

    def _post_process(self, batch: list[Request]) -> list[Job]:
        jobs: list[Job | None] = []
        over = []
        with lock:
            self._step = None
            for request in batch:
                assert request.task is not None
                if request.task.is_over:
                    _note_pace(request)
                    over.append(request)
                elif not request.task.suits_a_batch:
                    jobs.append(self._add_alone(request))
                elif request.rows != request.task.rows:  # It has turned out to be long.
                    self._take_turn(request)
                else:
                    self._ready.append(request)
            if over:
                self.batch_sizes[len(over)] += 1
        jobs += [self.drive(request, has_thread=False) for request in over]
        return [job for job in jobs if job]

    def drop_stopped(self) -> None:
        with lock:
            for request in [each for each in self._ready if _may_drop(each)]:
                self._ready.remove(request)
                executor.submit(partial(self.drive, request))

    # The watchdog.

    def _start_watching(self) -> None:
        if not self._is_watching and len(self._batch) + len(self._ready) > 1:
            self._is_watching = True
            executor.call_at(time.monotonic() + WATCH_SECONDS, self._watch)

    def _watch(self) -> None:
        with lock:
            self._is_watching = False
            others = len(self._batch) + len(self._ready) - 1
            running = self._step.give_up_if_late(others) if self._step else None
            if running is not None:
                rest = [each for index, each in enumerate(self._batch) if index not in running]
                for request in (self._batch[index] for index in running):
                    _note_pace(request, is_running=True)
                    executor.submit(self._add_alone(request))
                self._step, self._batch = None, []
                executor.submit(partial(self._take_steps, rest))
            self._start_watching()

    # Tasks that run outside batches, each on a thread of its own.

    def _add_alone(self, request: Request) -> Job | None:
        alone = request.replica.alone
        alone.append(request)
        return (
            partial(self._run_alone, request) if len(alone) <= request.replica.most_alone else None
        )

    def _run_alone(self, request: Request) -> Job | None:
        replica, task = request.replica, request.task
        assert task is not None
        if not _may_drop(request):
            request.busy_since = request.busy_since or time.monotonic()
            others = len(self._batch) + len(self._ready) if replica.has_long_handlers else 0
            task.finish_alone(others)
        with lock:
            _note_pace(request)
            self.batch_sizes[1] += 1
            replica.alone.remove(request)
            if len(replica.alone) >= replica.most_alone:
                executor.submit(partial(self._run_alone, replica.alone[replica.most_alone - 1]))
        return partial(self.drive, request)


def _may_drop(request: Request) -> bool:
    """Half of a step could leave a handler's globals half changed, so a step that began ends."""
    return request.stopped_by is not None and request.busy_since is None


def _note_pace(request: Request, is_running: bool = False) -> None:
    """After a task that held up others, its tenant's run alone, until one of them is quick."""
    task, replica = request.task, request.replica
    assert task is not None
    if is_running:
        replica.holds_up_others = replica.has_long_handlers = task.stalled
    else:
        replica.holds_up_others = task.holds_up_others
        replica.has_long_handlers = task.has_long_handlers
