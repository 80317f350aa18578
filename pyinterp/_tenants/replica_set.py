"""A tenant's interpreters: it starts them, replaces those that are retired, and closes them.

Nothing here holds the Tenant, which closes when it is dropped, and nothing keeps a thread.
"""

import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol

from pyinterp import _host
from pyinterp._engine import executor
from pyinterp._engine.executor import Job, lock, log
from pyinterp._engine.queue import Queue
from pyinterp._engine.request import Latch
from pyinterp._errors import TimedOut, blame
from pyinterp._interpreters.signals import SafeFuture
from pyinterp._tenants.explaining import explain
from pyinterp._tenants.inside import Row, Scopes
from pyinterp._tenants.replica import Replica

STUCK_SECONDS = 2  # for an interrupted call to end, before its interpreter is set aside
MAX_STUCK = 4  # Each may be spinning on a core, so replacing them must stop somewhere.
RETRY_SECONDS = (0.25, 0.5, 1, 2, 4, 8)  # after a set-up that failed; the last goes on for ever

type Step = tuple[Any, ...]  # a function to call in a new interpreter, and its arguments


@dataclass(frozen=True)
class Settings:
    replicas: int
    concurrency: int | None
    share: bool
    load_timeout: float | None


class Status(NamedTuple):
    replicas: int  # those that are up, or are being replaced
    waiting: int
    running: int
    set_aside: int  # ever


class Observer(Protocol):
    def counted(self, calls: Mapping[Row, int]) -> None: ...
    def set_aside(self) -> None: ...


class ReplicaSet:
    def __init__(self, queue: Queue, steps: Sequence[Step], settings: Settings) -> None:
        self.queue, self.settings = queue, settings
        self.observer: Observer | None = None
        self.calls = Counter[Row]()
        self.scopes: Scopes = {}
        self._declared: dict[str, Any] = {}
        self.closed = SafeFuture[None]()
        self._steps = steps
        self._state: Literal["starting", "serving", "draining", "closing", "closed"] = "starting"
        # Each replica is in `_replicas` from its creation until it is retired, and then in
        # `_retired` until its other requests have ended.
        self._replicas: list[Replica] = []
        self._retired: list[Replica] = []
        self._busy = 0  # jobs that are making or closing an interpreter
        self._missing = 0  # replicas that cannot be replaced just now
        self._stuck = self._ever_stuck = self._failures = 0
        self._slots_each = 1
        self._is_lent = False  # whether the user has had an interpreter, and may have changed it
        self._has_lost_changes = False
        self._start_error: BaseException | None = None
        self._started, self._ended = Latch(), Latch()

    # What callers do.

    def start(self) -> None:
        """Returns once every replica is up."""
        try:
            executor.start()
            for _ in range(self.settings.replicas):
                executor.submit(self._add_replica)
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
                self._start_error = None  # Its traceback holds this object.

    def begin_close(self, drain: bool) -> None:
        # In this order: with only the first done, the tenant still closes.
        executor.submit(partial(self._close, drain))
        self.queue.is_closed = True

    def wait_until_closed(self) -> None:
        self._ended.wait()

    def lend_interpreter(self) -> Replica:
        """If it is being replaced, this waits for the next."""
        while self._state in ("serving", "draining") and not self._missing:
            for replica in list(self._replicas):
                if replica.state == "up":
                    self._is_lent, self._has_lost_changes = True, False
                    self.queue.refusal = None
                    return replica
            time.sleep(0.005)
        raise self.queue.unavailable()

    @property
    def is_described(self) -> bool:
        return all(replica.is_described for replica in list(self._replicas))

    @property
    def request_params(self) -> dict[str, Any]:
        up = [replica for replica in list(self._replicas) if replica.state == "up"]
        return up[0].description["request_params"] if up else self._declared

    def status(self) -> Status:
        return Status(self.settings.replicas - self._missing, *self.queue.load(), self._ever_stuck)

    # Starting a replica.

    def _add_replica(self) -> Job | None:
        with lock:
            if self._is_closing():
                return None
            if self._stuck >= MAX_STUCK:
                log.error(
                    "tenant %r has too many stuck interpreters to get another", self.queue.name
                )
                return self._go_without()
            self._busy += 1
        try:
            settings = self.settings
            replica = Replica(
                self.queue.name, settings.concurrency, settings.share, self._count, self._changed
            )
        except Exception as error:
            return self._failed(None, error)
        else:
            with lock:
                self._replicas.append(replica)
                if self._is_closing():
                    replica.retire()
        finally:
            self._job_ended()
        return self._set_up(replica)

    def _set_up(self, replica: Replica) -> Job | None:
        limit = self.settings.load_timeout
        try:
            for step in self._steps:
                if limit is not None:
                    late = TimedOut(f"still running after its load_timeout, {limit:g} s")
                    fail = partial(executor.submit, partial(self._failed, replica, late))
                    executor.call_at(time.monotonic() + limit, fail, key=replica)
                try:
                    replica.set_up(*step)
                finally:
                    executor.cancel(replica)
            replica.describe()
        except BaseException as error:
            return self._failed(replica, error)
        with lock:
            if replica.state != "starting":
                return None
            replica.state, self._failures, self._slots_each = "up", 0, replica.slots
            self._declared = replica.description["request_params"]
            self.queue.replicas.append(replica)
            self._update_queue()
            if self._state == "starting" and len(self.queue.replicas) == self.settings.replicas:
                self._state = "serving"
                self._started.open()
        return self.queue.start_waiting

    def _failed(self, replica: Replica | None, error: BaseException) -> Job | None:
        with lock:
            if replica is not None:
                if replica.state != "starting":
                    return None
                self._replicas.remove(replica)
                self._dispose(replica, is_replaced=False)
            if self._state == "starting" and not self._started.is_open:
                self._start_error = blame(error, "pyinterp")
                self._started.open()
            # Exit closes every interpreter and refuses new ones, which is no fault of the tenant.
            if self._state not in ("serving", "draining") or _host.is_exiting():
                return None
            seconds = RETRY_SECONDS[min(self._failures, len(RETRY_SECONDS) - 1)]
            self._failures += 1
            retry = partial(executor.submit, self._retry)
            executor.call_at(time.monotonic() + seconds, retry, key=self)
            is_news, job = self._failures == 1, self._go_without()
        if is_news:
            log.error("tenant %r failed to load:\n%s", self.queue.name, explain(error))
        return job

    def _go_without(self) -> Job | None:
        self._missing += 1
        self._update_queue()
        return self.queue.stop_all if self._missing == self.settings.replicas else None

    def _retry(self) -> None:
        with lock:
            missing, self._missing = self._missing, 0
            self._update_queue()
        for _ in range(missing):
            executor.submit(self._add_replica)

    def _update_queue(self) -> None:
        serving = self.settings.replicas - self._missing
        self.queue.slots = serving * self._slots_each
        self.queue.refusal = None if serving else "has no interpreter left"
        if self._has_lost_changes:
            self.queue.refusal = (
                "has a new interpreter, without the overrides that were added to the last through "
                "`tenant.interpreter`. Add them again that way, or give them as Tenant(setup=...)"
            )

    # Retiring one. The first two need the lock.

    def _changed(self, replica: Replica) -> None:
        is_wanted = any(request.stopped_by is None for request in replica.running)
        is_new = replica in self._replicas
        if is_new:
            self._replicas.remove(replica)
            self._retired.append(replica)
        if replica in self.queue.replicas:
            self.queue.replicas.remove(replica)
            is_changed = replica.description["is_changed"] or not replica.is_described
            if self._is_lent and is_changed and not self._is_closing():
                self._has_lost_changes = True
                self._update_queue()
                executor.submit(self.queue.stop_waiting)
        # Its successor waits to learn whether it is stuck, but for none of its other requests.
        if not is_wanted:
            self._retired.remove(replica)
            self._dispose(replica, is_replaced=is_new)
        elif is_new:
            executor.submit(self._add_replica)

    def _dispose(self, replica: Replica, is_replaced: bool) -> None:
        replica.state = "closing"
        self._busy += 1
        executor.submit(partial(self._close_interpreter, replica, is_replaced))

    def _close_interpreter(self, replica: Replica, is_replaced: bool) -> None:
        native, is_stuck = replica.interpreter._native, False
        try:
            replica.interpreter._begin_close()
            is_stuck = not native.close(STUCK_SECONDS)
        except RuntimeError, MemoryError:
            pass  # No thread is to be had. It closes when it is dropped, or else at exit.
        with lock:
            self._stuck += is_stuck
            self._ever_stuck += is_stuck
        if is_stuck:
            log.error(
                "an interpreter of tenant %r will not stop, and is set aside", self.queue.name
            )
            if self.observer:
                self.observer.set_aside()
        if is_replaced:
            executor.submit(self._add_replica)
        self._job_ended()
        if is_stuck:
            native.close(math.inf)
            with lock:
                self._stuck -= 1
            self._retry()

    # Closing.

    def _is_closing(self) -> bool:
        return self._state in ("closing", "closed")

    def _close(self, drain: bool) -> Job | None:
        self.queue.is_closed = True
        with lock:
            if self._state in ("starting", "serving"):
                self._state = "draining"
                self.queue.when_empty(self._retire_all)
        return None if drain else self.queue.stop_all

    def _retire_all(self) -> None:
        self._state = "closing"
        self._busy += 1
        for replica in list(self._replicas):
            replica.retire()
        executor.submit(self._job_ended)

    def _job_ended(self) -> None:
        with lock:
            self._busy -= 1
            if self._state != "closing" or self._busy or self._retired:
                return
            self._state, self._steps = "closed", ()
        executor.cancel(self)
        executor.cancel(self.queue)
        self._ended.open()
        self.closed.set_result(None)

    def _count(self, calls: Mapping[Row, int], scopes: Scopes) -> None:
        with lock:
            self.scopes.update(scopes)
            self.calls.update(calls)
        if self.observer:
            self.observer.counted(calls)
