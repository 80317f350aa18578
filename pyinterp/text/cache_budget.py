"""Bounds the memory of all the caches of keys and values in the process."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from pyinterp import _C
from pyinterp._tenants.errors import UsageError

VARIABLE = "PYINTERP_CACHE_BYTES"
CHECK_SECONDS = 0.05


class CacheBudget:
    """A request reserves all that it may come to need, so none can run out half way."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.reserved = 0
        self._line: deque[object] = deque()
        self._changed = threading.Condition()

    @contextmanager
    def reserve(self, size: int, check: Callable[[], None]) -> Iterator[None]:
        """Waits for room, in order of arrival. `check` raises if the request is not wanted."""
        ticket = object()
        with self._changed:
            self._line.append(ticket)
            try:
                while self._line[0] is not ticket or self.reserved + size > self.total:
                    check()
                    self._changed.wait(CHECK_SECONDS)
                self.reserved += size
            finally:
                self._line.remove(ticket)
                self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self.reserved -= size
                self._changed.notify_all()


def process_budget() -> CacheBudget:
    with _first_use:
        return _budget()


_first_use = threading.Lock()


@cache
def _budget() -> CacheBudget:
    text = os.environ.get(VARIABLE, "").strip()
    if not text:
        return CacheBudget(_C.usable_memory() // 2)
    if not text.isdecimal():
        raise UsageError(f"{VARIABLE} must be a number of bytes, not {text!r}")
    return CacheBudget(int(text))
