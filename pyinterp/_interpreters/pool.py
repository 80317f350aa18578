"""An Executor over interpreters."""

import threading
from collections.abc import Iterable
from concurrent.futures import Executor, Future
from typing import Any

from .. import _C
from .interpreter import CLOSE_TIMEOUT, CLOSE_TIMEOUT_AFTER_CTRL_C, Interpreter, close_together
from .signals import shielded
from .workers import WorkQueue


class InterpreterPool(Executor):
    """`n` interpreters that take calls from one queue, so no call waits while one of them is idle.

    `initializer(*initargs)` runs in each before the constructor returns. It and the submitted
    functions are whatever `Interpreter.call` takes.
    """

    def __init__(self, n: int, initializer: object = None, initargs: Iterable[Any] = ()) -> None:
        if not isinstance(n, int) or not 1 <= n <= _C.interpreter_limit:
            raise ValueError(f"a pool has from 1 to {_C.interpreter_limit} interpreters, not {n!r}")
        self._queue = WorkQueue(self, "the pool is closed")
        self._interpreters: list[Interpreter] = []
        initargs = tuple(initargs)
        try:
            for _ in range(n):
                self._interpreters.append(interpreter := Interpreter())
                if initializer is not None:
                    interpreter.call(initializer, *initargs)
            self._start_workers()
        except BaseException:
            self.close()
            raise

    @shielded
    def _start_workers(self) -> None:
        for each in self._interpreters:
            name = f"pyinterp-pool-{each.name}"
            limit = len(self._interpreters)
            self._queue.add_worker(name, each, limit=limit, at_end=each._begin_close)

    def submit(self, fn: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Call `fn` in the first interpreter that is free."""
        future = None
        # In a forked child the queue is still open, but nothing serves it.
        if self._interpreters[0]._native.is_open:
            future = self._queue.put(lambda interpreter: interpreter.call(fn, *args, **kwargs))
        if future is None:
            raise _C.InterpreterError("cannot submit to a pool after shutdown")
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Let the submitted calls finish, and then close the interpreters.

        In a future's callback it does not wait, since the calls may need that very thread.
        """
        shielded(self._queue.cancel_waiting if cancel_futures else self._queue.close)()
        on_a_worker = threading.current_thread() in self._queue.workers
        if wait and not on_a_worker and not any(each._set_aside for each in self._interpreters):
            shielded(self._queue.wait_for_workers)()
            self.close()

    def close(self, timeout: float | None = CLOSE_TIMEOUT) -> None:
        """Like `Interpreter.close`: running calls are interrupted, and the rest fail."""
        close_together(self._interpreters, timeout, self._queue)

    def _begin_exit(self, *exception: object) -> None:
        self._queue.close()

    def _finish_exit(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind is KeyboardInterrupt:
            self.close(CLOSE_TIMEOUT_AFTER_CTRL_C)
        else:
            self.shutdown()

    __exit__ = shielded(_begin_exit, then=_finish_exit)
