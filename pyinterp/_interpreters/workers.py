"""Threads of the main interpreter that make calls on a caller's behalf.

They are daemons, because exit must reach the atexit function that interrupts their calls.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any


class StandIn:
    """Makes the main thread's calls into one interpreter.

    Python runs signal handlers in the main interpreter only, so a main thread that went in itself
    would be deaf to Ctrl-C until the call ended.
    """

    def __init__(self, name: str) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self.thread.start()

    def _serve(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # An idle thread must not keep the last call's arguments alive.

    def run(
        self, interrupt: Callable[[int | None], bool], function: Callable[..., Any], *args: Any
    ) -> tuple[Any, BaseException | None]:
        """The function's result and exception. If a signal handler raises, the call is stopped."""
        outcome: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
        wanted, started, finished = True, False, False

        def job() -> None:
            nonlocal started, finished
            started = True
            try:
                outcome.put((function(*args) if wanted else None, None))
            except BaseException as error:
                outcome.put((None, error))
            finished = True

        try:
            self._jobs.put(job)
            while True:
                # The signal may have gone to another thread, which would not end this wait.
                with suppress(Empty):
                    return outcome.get(timeout=0.2)
        except BaseException:
            wanted = False
            # A call that is still converting its arguments cannot be interrupted until it is in.
            deadline = time.monotonic() + 0.25
            while started and not finished and not interrupt(self.thread.ident):
                if time.monotonic() > deadline:
                    break
                time.sleep(0.001)
            self.stop()
            raise

    def stop(self) -> None:
        self._jobs.put(None)


type Job = tuple[Future[Any], Any, tuple[Any, ...], dict[str, Any]]


class WorkQueue:
    """Calls that wait for a worker, first come first served."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: deque[Job] = deque()
        self._running: set[Future[Any]] = set()
        self._closed = False

    def put(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Future[Any] | None:
        """None once the queue is closed."""
        future: Future[Any] = Future()
        with self._changed:
            if self._closed:
                return None
            self._waiting.append((future, target, args, kwargs))
            self._changed.notify()
        return future

    def serve(self, call: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]) -> None:
        """Make calls on this thread, until the queue is closed and empty."""
        while self._serve_one(call):
            pass

    def _serve_one(self, call: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            if not self._waiting:
                return False
            future, target, args, kwargs = self._waiting.popleft()
            if not future.set_running_or_notify_cancel():
                self._notify_if_idle()
                return True
            self._running.add(future)
        try:
            result = call(target, args, kwargs)
        except BaseException as error:
            _fail(future, error)
        else:
            with suppress(InvalidStateError):
                future.set_result(result)
        with self._changed:
            self._running.discard(future)
            self._notify_if_idle()
        return True

    def _notify_if_idle(self) -> None:
        if self._closed and not self._waiting and not self._running:
            self._changed.notify_all()

    def wait_until_idle(self) -> None:
        """After `close`, wait until every call has ended or been given up on."""
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting and not self._running)

    def close(self, *, drop_waiting: bool) -> list[Future[Any]]:
        """Refuse new calls. Returns the futures of those dropped, which the caller must settle."""
        with self._changed:
            self._closed = True
            dropped = [job[0] for job in self._waiting] if drop_waiting else []
            if drop_waiting:
                self._waiting.clear()
            self._changed.notify_all()
        return dropped

    def fail_waiting(self, error: Callable[[], Exception]) -> None:
        for future in self.close(drop_waiting=True):
            if future.set_running_or_notify_cancel():
                _fail(future, error())

    def fail_running(self, error: Callable[[], Exception]) -> None:
        with self._changed:
            running = list(self._running)
        for future in running:
            _fail(future, error())
        with self._changed:
            self._running.clear()
            self._notify_if_idle()


def _fail(future: Future[Any], error: BaseException) -> None:
    # A call that was given up on may end after all, and the first outcome stands.
    with suppress(InvalidStateError):
        future.set_exception(error)
