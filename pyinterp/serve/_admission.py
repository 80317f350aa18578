"""What one tenant's requests hold in the server, from admission to the last byte written."""

import asyncio
import threading
import time
from collections.abc import Collection

from starlette.exceptions import HTTPException

from pyinterp.serve._config import TenantConfig
from pyinterp.serve._http import RETRY_SOON

_ACTIVE_SECONDS = 1  # A tenant counts as active for this long after a request.
_GIVE_WAY_SECONDS = 0.001


class Budget:
    """Bytes that many requests hold. A lone request may pass the limit, or it could never run."""

    def __init__(self, limit: int, holding: str) -> None:
        self._limit = limit
        self._holding = holding
        self._lock = threading.Lock()  # Answers grow on tenants' threads.
        self._held: dict[object, int] = {}
        self._total = 0

    def open(self, holder: object) -> None:
        with self._lock:
            self._held[holder] = 0

    def take(self, holder: object, size: int) -> None:
        with self._lock:
            if holder not in self._held:
                return  # The request has ended, and its job is about to notice.
            if self._total + size > self._limit and self._total > self._held[holder]:
                message = f"this tenant's {self._holding} fill max_buffered_bytes, {self._limit}"
                raise HTTPException(503, message, RETRY_SOON)
            self._held[holder] += size
            self._total += size

    def close(self, holder: object) -> None:
        with self._lock:
            self._total -= self._held.pop(holder, 0)


class Allowance:
    """One tenant's share of the server. Requests enter and leave on the event loop."""

    def __init__(self, max_buffered_bytes: int, everyone: Collection[Allowance]) -> None:
        self.requests = 0
        self._everyone = everyone
        self._active_until = 0.0
        # With one budget for both, waiting bodies could leave no room for the answer that they
        # are waiting behind.
        self.bodies = Budget(max_buffered_bytes, "waiting bodies")
        self.answers = Budget(max_buffered_bytes, "unread answers")
        self._turns = Turns()

    async def wait_for_turn(self) -> None:
        """Call it between the pieces of a large transfer.

        An event loop that never sleeps takes a core and most of the main GIL, which other tenants'
        threads need for moments. So while any of those is active, the transfers slow down.
        """
        now = time.monotonic()
        others = (other for other in self._everyone if other is not self)
        crowded = any(other.requests or other._active_until > now for other in others)
        await self._turns.wait(_GIVE_WAY_SECONDS if crowded else 0)

    def enter(self, request: object, tenant: TenantConfig, slots: int) -> None:
        if self.requests >= max(tenant.places, slots + tenant.queue_size):
            message = (
                f"the queue of tenant {tenant.name!r} is full (queue_size is {tenant.queue_size})"
            )
            raise HTTPException(503, message, RETRY_SOON)
        self.requests += 1
        self.bodies.open(request)
        self.answers.open(request)

    def leave(self, request: object) -> None:
        self.requests -= 1
        self._active_until = time.monotonic() + _ACTIVE_SECONDS
        self.bodies.close(request)
        self.answers.close(request)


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
