"""Bodies and answers, under the process's memory budget, and their turns on the event loop."""

import asyncio
import threading
import time
import weakref
from collections import Counter, deque
from typing import Literal

from starlette.exceptions import HTTPException

from pyinterp._engine import memory
from pyinterp.serve._config import Config
from pyinterp.serve._http import RETRY_SOON

# With one limit for the first two, waiting bodies could leave no room for the answer that they
# are waiting behind. The third is what decoding and encoding take for a moment.
type Use = Literal["waiting bodies", "unread answers", "copies"]

PENDING_BODIES = 64  # Bodies with no tenant yet may hold as much as this many of the largest.
_ACTIVE_SECONDS = 1  # A tenant counts as active for this long after a request.
_GIVE_WAY_SECONDS = 0.001


def pending_bytes(config: Config) -> int:
    """The part of the budget that is set aside for bodies whose tenant is not yet known."""
    largest = min(config.max_json_bytes, config.max_body_bytes)
    return max(largest, min(PENDING_BODIES * largest, memory.budget().transfers // 4))


class Turns:
    """Lets a group of transfers move one piece in each round of the event loop.

    Every request needs several rounds. If each large transfer moved a piece in each, one tenant's
    many clients would make the rounds long for all.
    """

    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    async def wait(self, seconds: float = 0) -> None:
        async with self._lock:
            await asyncio.sleep(seconds)


class Transfers:
    """What all requests hold. One tenant's may take half."""

    def __init__(self, config: Config) -> None:
        self.limit = max(0, memory.budget().transfers - pending_bytes(config))
        self.max_buffered_bytes = config.max_buffered_bytes
        self.lock = threading.Lock()  # Answers grow on the engine's threads.
        self.total = 0
        self._tenants = weakref.WeakValueDictionary[str, _Share]()  # kept by their open accounts
        self._last_ended = deque[tuple[str, float]](maxlen=2)  # of two different tenants

    def open(self, tenant: str) -> Account:
        return Account(self, tenant, self._tenants.setdefault(tenant, _Share()))

    def note_end(self, tenant: str) -> None:
        if self._last_ended and self._last_ended[-1][0] == tenant:
            self._last_ended.pop()
        self._last_ended.append((tenant, time.monotonic()))

    def is_crowded(self, tenant: str) -> bool:
        since = time.monotonic() - _ACTIVE_SECONDS
        recent = (name != tenant and ended > since for name, ended in self._last_ended)
        return len(self._tenants) > 1 or any(recent)


class _Share:
    """One tenant's, whichever of its versions has the requests."""

    def __init__(self) -> None:
        self.held = Counter[Use]()
        self.turns = Turns()


class Account:
    """One request's. It is opened and closed on the event loop."""

    def __init__(self, transfers: Transfers, tenant: str, share: _Share) -> None:
        self._all, self._tenant = transfers, tenant
        self._share: _Share | None = share
        self._held = Counter[Use]()

    def take(self, use: Use, size: int) -> None:
        with self._all.lock:
            if self._share is None:
                return  # The request has ended, and its work is about to notice.
            self._check(self._share, use, size)
            self._add(self._share, use, size)

    def _check(self, share: _Share, use: Use, size: int) -> None:
        most, buffered = self._all.limit // 2, self._all.max_buffered_bytes
        if self._held.total() + size > most:
            message = f"the request needs more than the {most} bytes that one tenant's bodies and "
            raise HTTPException(413, f"{message}answers may take ({memory.VARIABLE})")
        # A lone request may pass max_buffered_bytes, or it could never run.
        if use != "copies" and self._held[use] < share.held[use] > buffered - size:
            message = f"this tenant's {use} fill max_buffered_bytes, {buffered}"
            raise HTTPException(503, message, RETRY_SOON)
        if share.held.total() + size > most or self._all.total + size > self._all.limit:
            message = f"the memory for bodies and answers is full ({memory.VARIABLE})"
            raise HTTPException(503, message, RETRY_SOON)

    def _add(self, share: _Share, use: Use, size: int) -> None:
        self._held[use] += size
        share.held[use] += size
        self._all.total += size

    def give_back(self, use: Use) -> None:
        with self._all.lock:
            if self._share is not None:
                self._add(self._share, use, -self._held[use])

    def close(self) -> None:
        with self._all.lock:
            if self._share is not None:
                for use, size in list(self._held.items()):
                    self._add(self._share, use, -size)
            self._share = None
        self._all.note_end(self._tenant)

    async def wait_for_turn(self) -> None:
        """Call it between the pieces of a large transfer.

        An event loop that never sleeps takes a core and most of the main GIL, which other tenants'
        requests need for moments. So while any of those is active, the transfers slow down.
        """
        assert self._share is not None
        await self._share.turns.wait(_GIVE_WAY_SECONDS if self._all.is_crowded(self._tenant) else 0)
