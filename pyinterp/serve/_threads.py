"""Waiting, from the event loop, for work that may raise anything or never end.

asyncio's own bridges do not fit. A tenant's SystemExit would stop the loop, its TimeoutError would
pass for ours, and one stuck call would keep the default executor from shutting down.
"""

import asyncio
import contextlib
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from pyinterp._tenants.explaining import explain


class LoadError(Exception):
    """A tenant could not start. The message has no traceback; `details` does."""

    def __init__(self, tenant: str, cause: BaseException) -> None:
        super().__init__(f"tenant {tenant!r} failed to load: {type(cause).__name__}: {cause}")
        self.details = f"tenant {tenant!r} failed to load:\n{explain(cause)}"


def in_thread[T](function: Callable[[], T]) -> Future[T]:
    future = Future[T]()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def waker(event: asyncio.Event) -> Callable[..., None]:
    """A function that sets the running loop's event from any thread, and ignores its arguments."""
    loop = asyncio.get_running_loop()

    def wake(*_: object) -> None:
        with contextlib.suppress(RuntimeError):  # A stuck call can outlast the loop.
            loop.call_soon_threadsafe(event.set)

    return wake


async def finished(future: Future[Any]) -> None:
    """Wait until the future is done. Its outcome stays in it."""
    done = asyncio.Event()
    future.add_done_callback(waker(done))
    await done.wait()


async def loading[T](tenant: str, step: Callable[[], T]) -> T:
    """Take one slow step of loading a tenant, while the others are served."""
    future = in_thread(step)
    await finished(future)
    if error := future.exception():
        failure = LoadError(tenant, error)
        release_frames(error)
        raise failure
    return future.result()


def release_frames(error: BaseException | None) -> None:
    """Free the models, bodies and tensors that a traceback holds, which may be part of a cycle."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error.__traceback__ = None
        error = error.__context__
