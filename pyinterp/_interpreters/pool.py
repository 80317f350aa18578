"""An Executor over interpreters."""

import threading
import weakref
from collections.abc import Iterable
from concurrent.futures import Executor, Future
from typing import Any

from .. import _C
from .interpreter import CLOSE_TIMEOUT, CLOSE_TIMEOUT_AFTER_CTRL_C, Interpreter, close_together
from .workers import WorkQueue


def _work(queue: WorkQueue, interpreter: Interpreter) -> None:
    queue.serve(interpreter._caller)
    interpreter._begin_close()


def _closed_error() -> Exception:
    return _C.InterpreterError("the pool is closed")


class InterpreterPool(Executor):
    """`n` interpreters that take calls from one queue, so no call waits while one of them is idle.

    `initializer(*initargs)` runs in each before the constructor returns. It and the submitted
    functions are whatever `Interpreter.call` takes.
    """

    def __init__(self, n: int, initializer: object = None, initargs: Iterable[Any] = ()) -> None:
        if not isinstance(n, int) or not 1 <= n <= _C.interpreter_limit:
            raise ValueError(f"a pool has from 1 to {_C.interpreter_limit} interpreters, not {n!r}")
        self._queue = WorkQueue()
        self._interpreters: list[Interpreter] = []
        weakref.finalize(self, self._queue.close, drop_waiting=False)
        initargs = tuple(initargs)
        try:
            for _ in range(n):
                self._interpreters.append(interpreter := Interpreter())
                if initializer is not None:
                    interpreter.call(initializer, *initargs)
        except BaseException:
            self.close()
            raise
        for interpreter in self._interpreters:
            name = f"pyinterp-pool-{interpreter.name}"
            threading.Thread(
                target=_work, args=[self._queue, interpreter], name=name, daemon=True
            ).start()

    def submit(self, fn: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Call `fn` in the first interpreter that is free."""
        # In a forked child the queue is still open, but nothing serves it.
        served = self._interpreters[0]._native.is_open
        future = self._queue.put(fn, args, kwargs) if served else None
        if future is None:
            raise _C.InterpreterError("cannot submit to a pool after shutdown")
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Let the submitted calls finish, and then close the interpreters."""
        for future in self._queue.close(drop_waiting=cancel_futures):
            future.cancel()
            future.set_running_or_notify_cancel()
        if wait and not any(each._set_aside for each in self._interpreters):
            self._queue.wait_until_idle()
            self.close()

    def close(self, timeout: float | None = CLOSE_TIMEOUT) -> None:
        """Like `Interpreter.close`: running calls are interrupted, and the rest fail."""
        close_together(self._interpreters, timeout, self._queue, _closed_error)

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind is KeyboardInterrupt:
            self.close(CLOSE_TIMEOUT_AFTER_CTRL_C)
        else:
            self.shutdown()
