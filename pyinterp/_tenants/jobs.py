"""A job: a request's whole stay with a tenant, from its place in the queue to its result."""

import threading
from collections.abc import Callable
from concurrent.futures import InvalidStateError
from typing import TYPE_CHECKING, Any

from pyinterp._interpreters.signals import SafeFuture

if TYPE_CHECKING:
    from pyinterp._tenants.crew import Crew
    from pyinterp._tenants.replica import Seat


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


class Job(SafeFuture[Any]):
    """The Future of a function that a worker calls with its Seat, in the main interpreter."""

    def __init__(self, crew: Crew, deadline: float) -> None:
        super().__init__()
        self.deadline = deadline  # by time.monotonic
        self.stage = "admitted"  # then "waiting", then "running"
        self.function: Callable[[Seat], Any] | None = None
        self.seat: Seat | None = None
        self.stopped_by: Exception | None = None
        self.claimed = False  # by the thread that settles the future; under the crew's lock
        self._crew = crew
        self._settled = Latch()

    def start(self, function: Callable[[Seat], Any]) -> None:
        """Join the queue."""
        self.function, self.stage = function, "waiting"
        self._crew.enqueue(self)

    def abandon(self) -> None:
        """Drop it if it waits, and stop it if it runs. It returns at once, from any thread."""
        self._crew.abandon(self)

    def cancel(self) -> bool:
        cancelled = super().cancel()
        if cancelled:
            self.abandon()
        return cancelled

    def outcome(self) -> Any:
        """Like `result`, for a thread that may get Ctrl-C while it waits."""
        self._settled.wait()
        return self.result()

    def settle(self, result: Any, error: BaseException | None) -> None:
        self.function = None
        try:
            if error is None:
                self.set_result(result)
            else:
                self.set_exception(error)
        except InvalidStateError:
            self.set_running_or_notify_cancel()  # It was cancelled, and `wait` must hear of that.
        finally:
            self._settled.open()
