"""Threads of the main interpreter that make calls on a caller's behalf.

They are daemons, because exit must reach the atexit function that interrupts their calls.
"""

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from .. import _C
from .signals import SafeFuture, shielded

type Job = tuple[Future[Any], Callable[..., Any]]


class WorkQueue:
    """Calls that wait for a worker, first come first served.

    Once its owner is collected, the workers finish the calls that wait, and end. `put` is safe from
    signals, and every other method must be called from a shielded function.
    """

    def __init__(self, owner: object, closed_message: str) -> None:
        # Anything in it but a job tells the workers to end: None, or the dead reference.
        self._jobs: SimpleQueue[Job | weakref.ref[object] | None] = SimpleQueue()
        self._owner = weakref.ref(owner, self._jobs.put)
        self._closed_message = closed_message
        self._closed = False
        self._changed = threading.Condition()
        self.workers: set[threading.Thread] = set()
        self._running: set[Future[Any]] = set()
        self._given_up = False

    def put(self, call: Callable[..., Any]) -> Future[Any] | None:
        """Have a worker run `call` on its arguments. None once the queue is closed."""
        if self._closed:
            return None
        future: Future[Any] = SafeFuture()
        self._jobs.put((future, call))
        # A close may have come between the check and the put, and missed this job.
        if self._closed and shielded(future.cancel)():
            return None
        return future

    def add_worker(
        self, name: str, *args: Any, limit: int, at_end: Callable[[], object] | None = None
    ) -> None:
        """Start a thread that passes `args` to each call, unless there are `limit` already."""
        with self._changed:
            if len(self.workers) >= limit:
                return
            worker = threading.Thread(
                target=self._serve, args=[args, at_end], name=name, daemon=True
            )
            worker.start()
            self.workers.add(worker)

    def _serve(self, args: tuple[Any, ...], at_end: Callable[[], object] | None) -> None:
        try:
            while self._serve_one(args):
                pass
            if at_end:
                at_end()
        finally:
            with self._changed:
                self.workers.discard(threading.current_thread())
                self._changed.notify_all()

    def _serve_one(self, args: tuple[Any, ...]) -> bool:
        job = self._jobs.get()
        if not isinstance(job, tuple):
            self._jobs.put(None)  # For the next worker.
            return False
        future, call = job
        with self._changed:
            if not future.set_running_or_notify_cancel():
                return True
            self._running.add(future)
        try:
            result = call(*args)
        except BaseException as error:
            _fail(future, error)
        else:
            with suppress(InvalidStateError):
                future.set_result(result)
        with self._changed:
            self._running.discard(future)
        return True

    def close(self) -> None:
        """Refuse new calls. The workers end after those that wait."""
        self._closed = True
        self._jobs.put(None)

    def _close_and_take_waiting(self) -> list[Future[Any]]:
        self._closed = True
        waiting = []
        with suppress(Empty):
            while True:
                job = self._jobs.get_nowait()
                if isinstance(job, tuple):
                    waiting.append(job[0])
        self.close()
        return waiting

    def cancel_waiting(self) -> None:
        """Close, and cancel the calls that have not begun."""
        for future in self._close_and_take_waiting():
            future.cancel()
            future.set_running_or_notify_cancel()

    def fail_waiting(self) -> None:
        """Close, and fail the calls that have not begun."""
        for future in self._close_and_take_waiting():
            if future.set_running_or_notify_cancel():
                _fail(future, _C.InterpreterError(self._closed_message))

    def fail_running(self) -> None:
        """Give up on the calls that will not stop."""
        with self._changed:
            running = list(self._running)
        for future in running:
            _fail(future, _C.InterpreterError(self._closed_message))
        with self._changed:
            self._given_up = True
            self._changed.notify_all()

    def wait_for_workers(self) -> None:
        """After `close`, wait until every call has ended or been given up on."""

        def finished() -> bool:
            # In a forked child the workers are still listed, but dead.
            return self._given_up or not any(each.is_alive() for each in self.workers)

        with self._changed:
            self._changed.wait_for(finished)


def _fail(future: Future[Any], error: BaseException) -> None:
    # A call that was given up on may end after all, and the first outcome stands.
    with suppress(InvalidStateError):
        future.set_exception(error)
