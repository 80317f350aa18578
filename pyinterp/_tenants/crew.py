"""A tenant's one queue, and the threads that serve it.

    supervisor   one for the tenant: enforces deadlines, fails stopped jobs, and closes
    keeper       one for each replica: sets it up, and replaces it once it is retired
    worker       one for each seat of a replica: takes jobs from the queue

A caller may be the main thread, where Ctrl-C can land between any two bytecodes. So callers take
no lock and own no interpreter. They add to and remove from a set and a deque, and post to the
supervisor, and each of those is one atomic step. No thread holds the Tenant, which closes when it
is dropped.
"""

import _thread
import logging
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from pyinterp import _host
from pyinterp._errors import Abandoned, QueueFull, TimedOut, Unavailable, blame
from pyinterp._interpreters.signals import SafeFuture
from pyinterp._tenants.explaining import explain
from pyinterp._tenants.jobs import Job, Latch
from pyinterp._tenants.model import Model
from pyinterp._tenants.replica import Replica, Seat
from pyinterp._tenants.set_aside import STUCK_SECONDS, SetAside

if TYPE_CHECKING:
    from pyinterp._tenants.inside import Calls, Row, Scopes

log = logging.getLogger("pyinterp.tenants")

ABANDONED_SECONDS = 1  # for an abandoned call to end by itself, before it is interrupted


@dataclass(frozen=True)
class Limits:
    replicas: int
    concurrency: int
    queue_size: int | None
    timeout: float | None
    load_timeout: float | None


class Status(NamedTuple):
    replicas: int  # those that are up, or are being replaced
    waiting: int
    running: int
    set_aside: int  # ever


class Observer(Protocol):
    def counted(self, calls: Calls) -> None: ...
    def set_aside(self) -> None: ...


class Crew:
    def __init__(
        self, name: str, model: Model | None, steps: Sequence[tuple[Any, ...]], limits: Limits
    ) -> None:
        """`steps` are the calls that make a new interpreter into this tenant."""
        self.name, self.limits = name, limits
        self.observer: Observer | None = None
        self.calls = Counter["Row"]()
        self.scopes: Scopes = {}
        self.replicas: list[Replica] = []  # from their creation to their retirement
        self.closed = SafeFuture[None]()
        self._model, self._steps = model, steps
        self._lock = threading.Lock()  # for the crew's own threads only
        self._own_threads: set[int] = set()
        self._admitted: set[Job] = set()
        self._waiting: deque[Job] = deque()
        self._idle: deque[Seat] = deque()
        self._mail: SimpleQueue[Job | None] = SimpleQueue()  # a stopped job, or "look again"
        self._next_deadline = math.inf
        self._keepers = self._starting = limits.replicas
        self._serving = limits.replicas  # the keepers, less those that wait for a stuck interpreter
        self._disposals = 0
        self._set_aside = SetAside()
        self._start_error: BaseException | None = None
        self._refusing = False  # no more jobs are admitted
        self._dropping = False  # and those that were are failed
        self._ending = False  # no more replicas are made
        self._started, self._ended = Latch(), Latch()

    # What callers do.

    def start(self) -> None:
        """Returns once every replica is up."""
        try:
            # Thread.start takes several steps, and a lock.
            _thread.start_new_thread(self._supervise, ())
            self._started.wait()
        except BaseException:
            self.begin_close(drain=False)
            raise
        if self._start_error is not None:
            self.begin_close(drain=False)
            self.wait_until_closed()
            try:
                raise self._start_error
            finally:
                self._start_error = None  # Its traceback holds this crew.

    def new_job(self, deadline: float | None) -> Job:
        if deadline is None:
            deadline = time.monotonic() + (self.limits.timeout or math.inf)
        return Job(self, deadline)

    def admit(self, job: Job) -> None:
        # Added first: a supervisor that is closing then either sees the job, or is seen here.
        self._admitted.add(job)
        if refusal := self._refusal():
            self._release(job)
            raise refusal
        if job.deadline < self._next_deadline:
            self._mail.put(None)

    def _refusal(self) -> Exception | None:
        if self._refusing or not self._serving:
            return self._unavailable()
        size, seats = self.limits.queue_size, self._serving * self.limits.concurrency
        if size is not None and len(self._admitted) > seats + size:
            return QueueFull(f"the queue of tenant {self.name!r} is full ({size} requests)")
        return None

    def _unavailable(self) -> Unavailable:
        state = "is closed" if self._refusing else "has no interpreter left"
        return Unavailable(f"tenant {self.name!r} {state}")

    def enqueue(self, job: Job) -> None:
        self._waiting.append(job)
        if job.stopped_by is not None:
            self._leave_queue(job)
        self._wake_a_worker()

    def abandon(self, job: Job) -> None:
        if job in self._admitted:
            self._stop(job, Abandoned("the request was abandoned"))

    def _stop(self, job: Job, reason: Exception) -> None:
        job.stopped_by = job.stopped_by or reason
        self._mail.put(job)
        self._leave_queue(job)

    def begin_close(self, drain: bool) -> None:
        self._refusing = True
        if not drain:
            self._dropping = True
        self._mail.put(None)

    def wait_until_closed(self) -> None:
        # A future's callback runs on one of the crew's threads, which closing waits for.
        if threading.get_ident() not in self._own_threads:
            self._ended.wait()

    def first_replica(self) -> Replica:
        """If all are being replaced, this waits for one."""
        while self._serving and not self._ending:
            for replica in list(self.replicas):
                if replica.is_up and not replica.retired:
                    return replica
            time.sleep(0.005)
        raise self._unavailable()

    def status(self) -> Status:
        running = sum(job.stage == "running" for job in list(self._admitted))
        return Status(self._serving, len(self._waiting), running, self._set_aside.ever)

    def _leave_queue(self, job: Job) -> None:
        with suppress(ValueError):
            self._waiting.remove(job)
        job.function = None
        self._release(job)

    def _release(self, job: Job) -> None:
        self._admitted.discard(job)
        if self._refusing:
            self._mail.put(None)

    def _wake_a_worker(self) -> None:
        """Two callers may wake the same one, so a worker that leaves jobs waiting wakes another."""
        if idle := self._idle.copy():
            idle[0].bell.put(None)

    # The supervisor.

    def _supervise(self) -> None:
        self._own_threads.add(threading.get_ident())
        for _ in range(self.limits.replicas):
            try:
                self._spawn("keeper", self._keep)
            except RuntimeError as error:
                self._keeper_ended(error, was_up=False)
        interrupts: dict[Job, float] = {}  # when to interrupt each stopped job that is running
        while not self._has_closed():
            self._read_mail(interrupts, until=min([self._next_deadline, *interrupts.values()]))
            for job, due in list(interrupts.items()):
                seat = job.seat
                if seat is None or seat.interrupted:
                    del interrupts[job]
                elif due <= time.monotonic():
                    seat.interrupt(job)
                    # If it was between two calls, its clean-up may yet hang.
                    interrupts[job] = time.monotonic() + ABANDONED_SECONDS
            self._expire()
        self._model, self._steps = None, ()
        self._own_threads.clear()
        self._ended.open()
        self.closed.set_result(None)

    def _read_mail(self, interrupts: dict[Job, float], until: float) -> None:
        seconds = None if until == math.inf else min(max(until - time.monotonic(), 0), 86400)
        with suppress(Empty):
            job = self._mail.get(timeout=seconds)
            while True:
                if job is not None:
                    self._fail(job)
                    patience = ABANDONED_SECONDS if isinstance(job.stopped_by, Abandoned) else 0
                    interrupts.setdefault(job, time.monotonic() + patience)
                job = self._mail.get_nowait()

    def _fail(self, job: Job) -> None:
        self._leave_queue(job)
        if self._claim(job):
            job.settle(None, job.stopped_by)

    def _expire(self) -> None:
        # Reset first: a job that is admitted after the list is made then sends mail.
        self._next_deadline = earliest = math.inf
        now = time.monotonic()
        for job in list(self._admitted):
            if job.deadline <= now:
                self._stop(job, self._timed_out(job))
            else:
                earliest = min(earliest, job.deadline)
        self._next_deadline = earliest

    def _timed_out(self, job: Job) -> TimedOut:
        after = f" after {self.limits.timeout:g} s" if self.limits.timeout else ""
        state = {"admitted": "arriving", "waiting": "in the queue"}.get(job.stage, job.stage)
        error = TimedOut(f"tenant {self.name!r} timed out{after}, with the request {state}")
        error.stage = job.stage
        return error

    def _has_closed(self) -> bool:
        """Do what closing needs now, and say whether it is over."""
        if self._dropping or not self._serving:
            for job in list(self._admitted):
                self._stop(job, self._unavailable())
        if not self._refusing or self._admitted:
            return False
        with self._lock:
            if not self._ending:
                self._ending = True
                self._set_aside.end_waits()
                for replica in self.replicas:
                    replica.retire()
            return not self._keepers and not self._disposals and self._mail.empty()

    # The keepers.

    def _keep(self) -> None:
        was_up, failure = False, None
        try:
            while self._may_add_replica():
                replica = Replica(self.name, self.limits.concurrency, self._count)
                try:
                    self._set_up(replica)
                    if not was_up:
                        was_up = True
                        self._one_is_up()
                    replica.events.get()
                finally:
                    self._dispose(replica)
        except BaseException as error:
            failure = error
        self._keeper_ended(failure, was_up)

    def _may_add_replica(self) -> bool:
        """While too many interpreters are stuck, this waits, and the tenant goes without."""
        if self._set_aside.is_full() and not self._ending:
            log.error("tenant %r has too many stuck interpreters to get another", self.name)
            with self._lock:
                self._serving -= 1
            self._mail.put(None)
            self._set_aside.wait_for_room()
            with self._lock:
                self._serving += 1
        return not self._ending

    def _set_up(self, replica: Replica) -> None:
        with self._lock:
            self.replicas.append(replica)
            if self._ending:
                replica.retire()
        first, *others = replica.seats
        # On the first worker's own thread, so that a mode which the file enters stays entered.
        self._spawn("worker", self._set_up_and_work, first)
        limit = self.limits.load_timeout
        for _ in self._steps:
            try:
                error = replica.events.get(timeout=limit)
            except Empty:
                error = TimedOut(f"still running after its load_timeout, {limit:g} s")
            if error is not None:
                raise error
        for seat in others:
            self._spawn("worker", self._work, seat)

    def _one_is_up(self) -> None:
        with self._lock:
            self._starting -= 1
            if not self._starting:
                self._started.open()

    def _keeper_ended(self, error: BaseException | None, was_up: bool) -> None:
        # Exit closes every interpreter and refuses new ones, which is no fault of the tenant.
        expected = self._ending or _host.is_exiting()
        if error is not None and was_up and not expected:
            log.error("tenant %r failed to load:\n%s", self.name, explain(error))
        with self._lock:
            self._keepers -= 1
            self._serving -= 1
            if not was_up and not self._started.is_open:
                self._start_error = blame(error or self._unavailable(), "pyinterp")
                self._started.open()
        self._mail.put(None)

    def _dispose(self, replica: Replica) -> None:
        """Close a replica. Its successor waits to learn whether it is stuck, but for no job."""
        replica.retire()
        with self._lock:
            self.replicas.remove(replica)
            self._disposals += 1
        try:
            if replica.has_wanted_job():
                self._spawn("closer", self._close, replica)
                return
        except RuntimeError:
            pass  # No thread is to be had, so the successor waits for those jobs.
        self._close(replica)

    def _close(self, replica: Replica) -> None:
        try:
            replica.wait_for_wanted_jobs()
            if not self._set_aside.close(replica.interpreter, partial(self._spawn, "closer")):
                log.error("an interpreter of tenant %r will not stop, and is set aside", self.name)
                if self.observer:
                    self.observer.set_aside()
        except RuntimeError:  # No thread is to be had.
            replica.interpreter.close(STUCK_SECONDS)
        finally:
            with self._lock:
                self._disposals -= 1
            self._mail.put(None)

    def _spawn(self, role: str, target: Callable[..., None], *args: Any) -> threading.Thread:
        # A daemon, because exit must reach the atexit function that interrupts its call.
        name = f"pyinterp-{self.name}-{role}"
        thread = threading.Thread(target=target, args=args, name=name, daemon=True)
        thread.start()
        return thread

    # The workers.

    def _set_up_and_work(self, seat: Seat) -> None:
        try:
            for step in self._steps:
                seat.call(*step)
                seat.replica.events.put(None)
        except BaseException as error:
            seat.replica.events.put(error)
            return
        seat.replica.is_up = True
        self._work(seat)

    def _work(self, seat: Seat) -> None:
        self._own_threads.add(threading.get_ident())
        seat.signature = self._model._signature if self._model else None
        while not seat.replica.retired:
            # Idle first, and only then look: a job that comes in between rings the bell.
            self._idle.append(seat)
            if not self._waiting:
                seat.bell.get()
            self._idle.remove(seat)
            self._run_one(seat)
        self._wake_a_worker()
        self._own_threads.discard(threading.get_ident())

    def _run_one(self, seat: Seat) -> None:
        function = self._take(seat)
        if self._waiting:
            self._wake_a_worker()
        job = seat.job
        if job is None or function is None:
            return
        result, failure = None, None
        try:
            result = function(seat)
        except BaseException as error:
            failure = blame(error, "pyinterp")
        job.seat = None
        # Before the result, or the caller's next request could find this one still counted.
        self._release(job)
        if self._claim(job):
            job.settle(result, job.stopped_by or failure)
        seat.job = None
        del job, failure  # The failure's traceback holds this frame.

    def _take(self, seat: Seat) -> Callable[[Seat], Any] | None:
        """Seat the next job that is still wanted, and give its function."""
        with self._lock, seat.replica.lock, suppress(IndexError):
            while not seat.replica.retired:
                job = self._waiting.popleft()
                function = job.function
                if function is None or job.stopped_by is not None:
                    continue
                if job.deadline <= time.monotonic():
                    self._stop(job, self._timed_out(job))
                elif job.set_running_or_notify_cancel():
                    job.stage, job.seat, seat.job = "running", seat, job
                    return function
                else:
                    job.claimed = True  # `cancel` has settled it.
        return None

    def _claim(self, job: Job) -> bool:
        with self._lock:
            unclaimed, job.claimed = not job.claimed, True
        return unclaimed

    def _count(self, calls: Calls, scopes: Scopes) -> None:
        with self._lock:
            self.scopes.update(scopes)
            self.calls.update(calls)
        if self.observer:
            self.observer.counted(calls)
