"""Which of the folder's tenants stay loaded."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator

from starlette.exceptions import HTTPException

from pyinterp.serve._config import FolderConfig
from pyinterp.serve._http import RETRY_SOON


class Residents:
    """Keeps at most `max_loaded` tenants loaded or loading. One that has requests is never evicted.

    All of it runs on the event loop.
    """

    def __init__(self, folder: FolderConfig, evict: Callable[[str], None]) -> None:
        self._folder = folder
        self._evict = evict
        self._slots: set[str] = set()
        self._idle: dict[str, asyncio.TimerHandle] = {}  # the longest idle first
        self._requests = Counter[str]()
        self._loads: dict[str, asyncio.Task[None]] = {}
        self._line = asyncio.Lock()  # It is fair, so tenants get slots in the order of asking.
        self._freed = asyncio.Event()

    @contextlib.contextmanager
    def using(self, name: str) -> Iterator[None]:
        if timer := self._idle.pop(name, None):
            timer.cancel()
        self._requests[name] += 1
        try:
            yield
        finally:
            self._requests[name] -= 1
            if not self._requests[name]:
                del self._requests[name]
                if name in self._slots:
                    loop = asyncio.get_running_loop()
                    self._idle[name] = loop.call_later(self._folder.idle_timeout, self.evict, name)
                    self._freed.set()

    async def load(self, name: str, load: Callable[[], Awaitable[None]]) -> None:
        """Call `load` once the tenant has a slot. Requests that come meanwhile wait for it."""
        most = self._folder.defaults.queue_size
        if name not in self._loads:
            if len(self._loads) >= self._folder.max_loaded + most:
                raise self._full()
            self._loads[name] = asyncio.create_task(self._load(name, load))
        elif self._requests[name] > most + 2:  # The load counts as one, and so does its request.
            message = f"tenant {name!r} is loading, and its queue is full (queue_size is {most})"
            raise HTTPException(503, message, RETRY_SOON)
        await asyncio.shield(self._loads[name])

    async def reload(self, name: str, load: Callable[[], Awaitable[None]]) -> None:
        """Like `load`, but a load in progress may have read older files, so it does not count."""
        with self.using(name):
            while name in self._loads:
                await asyncio.wait([self._loads[name]])
            await self.load(name, load)

    async def _load(self, name: str, load: Callable[[], Awaitable[None]]) -> None:
        had_slot = name in self._slots
        with self.using(name):
            try:
                if not had_slot:
                    await self._take_slot(name)
                await load()
            except BaseException:
                if not had_slot:
                    self.forget(name)
                raise
            finally:
                del self._loads[name]

    async def _take_slot(self, name: str) -> None:
        try:
            async with asyncio.timeout(self._folder.defaults.timeout), self._line:
                while len(self._slots) >= self._folder.max_loaded:
                    if self._idle:
                        self.evict(next(iter(self._idle)))
                    else:
                        self._freed.clear()
                        await self._freed.wait()
                self._slots.add(name)
        except TimeoutError:
            raise self._full() from None

    def _full(self) -> HTTPException:
        message = f"all {self._folder.max_loaded} loaded tenants are busy (folder.max_loaded)"
        return HTTPException(503, message, RETRY_SOON)

    def evict(self, name: str) -> None:
        self.forget(name)
        self._evict(name)

    def forget(self, name: str) -> None:
        """Free the slot of a tenant that is not loaded."""
        if timer := self._idle.pop(name, None):
            timer.cancel()
        self._slots.discard(name)
        self._freed.set()

    async def settle(self) -> None:
        await asyncio.gather(*self._loads.values(), return_exceptions=True)
