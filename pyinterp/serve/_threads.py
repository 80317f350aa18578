"""Waiting, from the event loop, for work that may raise anything or never end.

asyncio's own bridges do not fit. A tenant's SystemExit would stop the loop, its TimeoutError would
pass for ours, and one stuck call would keep the default executor from shutting down.
"""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


def in_thread[T](function: Callable[[], T]) -> Future[T]:
    future = Future[T]()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


async def finishes(future: Future[Any], seconds: float | None) -> bool:
    """Whether the future is done within that time. Its outcome stays in it."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with contextlib.suppress(RuntimeError):  # A stuck call can outlast the loop.
            loop.call_soon_threadsafe(done.set)

    future.add_done_callback(wake)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await done.wait()
    return future.done()
