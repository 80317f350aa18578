"""Bounds the memory of all the caches of keys and values in the process, and shares it out.

A request reserves all that it may come to need, so none can run out half way. Four rules keep one
tenant from shutting out the others:

1. One request gets at most half of the total.
2. A request starts only if as much then stays free as its tenant already holds.
3. Each tenant's requests wait in order of arrival, and the tenants take turns.
4. A request that fits may pass one that does not. But those that pass a tenant which holds nothing
   must leave room for its request, or small requests could keep a large one waiting for ever.
"""

import itertools
import os
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from pyinterp import _C

from .errors import SetupError

VARIABLE = "PYINTERP_CACHE_BYTES"
WAITING = f"waiting for room for its cache ({VARIABLE})"
CHECK_SECONDS = 0.05


@dataclass(eq=False)
class Reservation:
    tenant: str
    size: int
    turn: int = 0  # given when it reaches the front of its tenant's line


class CacheBudget:
    def __init__(self, total: int) -> None:
        self.total = total
        self.largest_request = total // 2
        self._granted: set[Reservation] = set()
        self._lines: dict[str, deque[Reservation]] = {}  # by tenant, in the order of their turns
        self._turns = itertools.count()
        self._changed = threading.Condition()

    @property
    def reserved(self) -> int:
        with self._changed:
            return sum(each.size for each in self._granted)

    @contextmanager
    def reserve(self, tenant: str, size: int, check: Callable[[], None]) -> Iterator[Reservation]:
        """Waits for room. `check` raises if the request is no longer wanted."""
        reservation = Reservation(tenant, size)
        try:
            with self._changed:
                self._join_line(reservation)
                self._grant()
                while reservation not in self._granted:
                    check()
                    self._changed.wait(CHECK_SECONDS)
            yield reservation
        finally:
            with self._changed:
                if reservation in self._granted:
                    self._granted.remove(reservation)
                else:
                    self._leave_line(reservation)
                self._grant()

    def shrink(self, reservation: Reservation, size: int) -> None:
        """Give back all but `size` bytes."""
        with self._changed:
            reservation.size = min(reservation.size, size)
            self._grant()

    def _join_line(self, reservation: Reservation) -> None:
        reservation.turn = next(self._turns)
        self._lines.setdefault(reservation.tenant, deque()).append(reservation)

    def _leave_line(self, reservation: Reservation) -> None:
        line = self._lines[reservation.tenant]
        if line[0] is not reservation:
            line.remove(reservation)
            return
        line.popleft()
        del self._lines[reservation.tenant]
        if line:  # The tenant's next turn comes after all the others'.
            line[0].turn = next(self._turns)
            self._lines[reservation.tenant] = line

    def _grant(self) -> None:
        while reservation := self._next_to_start():
            self._leave_line(reservation)
            self._granted.add(reservation)
            self._changed.notify_all()

    def _next_to_start(self) -> Reservation | None:
        held = Counter[str]()
        for each in self._granted:
            held[each.tenant] += each.size
        room = free = self.total - held.total()
        for tenant, line in self._lines.items():
            first = line[0]
            if first.size <= room and free - first.size >= held[tenant]:
                return first
            if not held[tenant]:
                passed = sum(each.size for each in self._granted if each.turn > first.turn)
                room = min(room, self.total - first.size - passed)
        return None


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
        raise SetupError(f"{VARIABLE} must be a number of bytes, not {text!r}")
    return CacheBudget(int(text))
