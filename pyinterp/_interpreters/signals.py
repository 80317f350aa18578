"""Code that comes through a signal handler's exception, wherever that lands.

A handler runs on the main thread between any two steps of its Python code. Not even `with lock:` is
safe there: CPython looks for signals after a C `__enter__` returns, before the block has begun.
"""

import functools
import operator
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, cast

from .. import _C

if _C.is_main:
    from .. import _host


def shielded[F: Callable[..., Any]](function: F, *, then: Callable[..., Any] | None = None) -> F:
    """Make a function or method that, once called, runs to its end.

    On the main thread it runs on another, and a signal ends only the wait for it. `then` is called
    afterwards with the same arguments, on the caller's own thread.
    """
    if not _C.is_main:
        return function
    # A partial runs no bytecode of its own, so no signal can land between the call and the shield.
    wrapper = functools.partial(_host.call_shielded, function, then)
    return cast("F", functools.update_wrapper(wrapper, function))


class SafeCondition(threading.Condition):
    """A Condition whose `with` block no signal can leave locked."""

    _lock: Any

    def __init__(self) -> None:
        super().__init__(threading.RLock())

    # CPython does not look for signals as a Python `__enter__` returns, or before a C `__exit__`.
    def __enter__(self) -> bool:
        held = self._lock._recursion_count()
        try:
            return self.acquire()
        except BaseException:
            if self._lock._recursion_count() > held:
                self.release()
            raise

    __exit__ = property(operator.attrgetter("_lock.__exit__"))

    def wait(self, timeout: float | None = None) -> bool:
        try:
            return super().wait(timeout)
        except BaseException:
            # It may have landed just after the lock was let go, which `__exit__` would then report.
            if not self._lock._is_owned():
                self.acquire()
            raise


class SafeFuture[T](Future[T]):
    """A Future that a signal in its waiter cannot leave locked against the worker."""

    def __init__(self) -> None:
        super().__init__()
        self._condition = SafeCondition()
