"""A request: its Future, and a generator that does its work and waits without a thread."""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import InvalidStateError
from typing import Any, Literal, Protocol

from pyinterp import _host
from pyinterp._errors import Abandoned
from pyinterp._interpreters.signals import SafeFuture

type Work[T] = Generator[_host.Task | Callable[[], bool] | None, None, T]
"""What a request does. It starts on a thread of its own, where it may block, and yields:

a Task        to have it run. It may then be on the scheduler's thread, and must be quick.
a function    to wait until that gives true, which is asked under the lock when memory is freed
None          to be on a thread of its own again
"""
type Body = Callable[[Request], Any]
"""Gives the request's Work, or else its result."""

_ids = itertools.count(1)


class Replica(Protocol):
    """What the engine needs of one of a tenant's interpreters."""

    running: set[Request]
    alone: deque[Request]  # those whose tasks run outside batches, or wait to
    most_alone: int
    holds_up_others: bool  # whether its last task did, so that the next runs alone
    has_long_handlers: bool

    @property
    def slots(self) -> int: ...
    @property
    def may_batch(self) -> bool: ...
    @property
    def is_pure(self) -> bool: ...
    def begin(self, request: Request) -> None: ...
    def call(self, request: Request, target: Any, *args: Any) -> Any: ...
    def end(self, request: Request) -> None: ...
    def interrupt(self, request: Request) -> None: ...
    def request_left(self) -> None: ...


class Owner(Protocol):
    """What a request needs of its tenant's queue."""

    name: str
    turns: list[int]

    def enqueue(self, request: Request) -> None: ...
    def abandon(self, request: Request) -> None: ...
    def finish(self, request: Request, result: Any, error: BaseException | None) -> None: ...


class Latch:
    """Opens once. Unlike an Event, it still works if Ctrl-C leaves its lock held."""

    def __init__(self) -> None:
        self.is_open = False
        self._gate = threading.Lock()
        self._gate.acquire()

    def open(self) -> None:
        self.is_open = True
        self._gate.release()

    def wait(self) -> None:
        while not self.is_open:
            # In steps, since a signal that goes to another thread does not end this wait.
            if self._gate.acquire(timeout=0.2):
                self._gate.release()  # for the next waiter


class Request(SafeFuture[Any]):
    # These two are set once it runs.
    replica: Replica
    native: _host.Request

    def __init__(self, queue: Owner, deadline: float, params: Mapping[str, Any]) -> None:
        super().__init__()
        self.id = next(_ids)
        self.queue = queue
        self.deadline = deadline  # by time.monotonic
        self.params = params  # as given, and with the defaults once it runs
        self.outputs: dict[str, list[Any]] = {}  # what its handlers have emitted
        self.stage: Literal["admitted", "running", "over"] = "admitted"
        self.stopped_by: Exception | None = None
        # Whether it counts against `queue_size` after it is over, until it is abandoned.
        self.stays_admitted = False
        # Seconds for a call or a step to end by itself once it is abandoned. An interrupt costs
        # the tenant its interpreter.
        self.patience = 1.0

        self.body: Body | None = None
        self.prepare: Callable[[Request], object] | None = None
        self.work: Work[Any] | None = None
        self.task: _host.Task | None = None
        self.rows = self.turn = 0  # of its task; `rows` is 0 until that shows
        # When its present call or task began, by time.monotonic. None while it is in neither.
        self.busy_since: float | None = None
        self.waits_for_memory = False
        self._settled = Latch()

    # For callers, on any thread.

    def start(self, body: Body, prepare: Callable[[Request], object] | None = None) -> None:
        """Join the queue. `prepare` runs first, before the tenant sees it, and may set `params`."""
        self.body, self.prepare = body, prepare
        self.queue.enqueue(self)

    def abandon(self) -> None:
        """Drop it if it waits, and stop it if it runs. It returns at once."""
        self.queue.abandon(self)

    def cancel(self) -> bool:
        cancelled = super().cancel()
        if cancelled:
            self.abandon()
        return cancelled

    def outcome(self) -> Any:
        """Like `result`, for a thread that may get Ctrl-C while it waits."""
        self._settled.wait()
        return self.result()

    # For its work.

    def check(self) -> None:
        """Raises once the request has been abandoned, or has timed out."""
        if (reason := self.stopped_by) is not None:
            # A new one: the future's own must not get this thread's frames as its traceback.
            raise type(reason)(*reason.args)

    def call(self, target: Any, /, *args: Any) -> Any:
        """Call a function, or "module:function", in the tenant. It needs a thread of its own."""
        self.check()
        return self.replica.call(self, target, *args)

    def take_outputs(self) -> dict[str, list[Any]]:
        """What its handlers have emitted since this was last called. `outputs` gains it too."""
        new: dict[str, list[Any]] = {}
        for name, value in self.native.take_emitted():
            new.setdefault(name, []).append(value)
            self.outputs.setdefault(name, []).append(value)
        return new

    # For its queue.

    def settle(self, result: Any, error: BaseException | None) -> None:
        try:
            if error is None:
                self.set_result(result)
            else:
                self.set_exception(error)
        except InvalidStateError:
            pass  # It was cancelled.
        finally:
            self._settled.open()


def abandoned(_: Request | None = None) -> Abandoned:
    return Abandoned("the request was abandoned")
