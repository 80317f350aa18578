"""The order in which large bodies are parsed."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.requests import Request

from pyinterp.serve._config import Config
from pyinterp.serve._pending_bodies import PendingBodies

TEXT = 'a "model": "bulk" ' * 5000


def arrived(fields):
    body = json.dumps(fields).encode()

    async def receive():
        return {"type": "http.request", "body": body}

    return Request({"type": "http", "headers": [(b"content-length", b"%d" % len(body))]}, receive)


def order_of_parsing(bodies):
    """The first body is not parsed until all of them have arrived."""
    pending, names = PendingBodies(Config({}), {"bulk", "é"}.__contains__), []
    all_arrived = threading.Event()

    async def read(fields):
        parsed, _ = await pending.read(arrived(fields))
        names.append(parsed["model"])

    async def read_all():
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(initializer=all_arrived.wait))
        reads = asyncio.gather(*map(read, bodies))
        loop.call_soon(all_arrived.set)  # This runs once each read has reached its first wait.
        await reads

    asyncio.run(read_all())
    return names


@pytest.mark.parametrize("late", [{"model": "é", "input": TEXT}, {"input": TEXT, "model": "é"}])
@pytest.mark.parametrize("flood", [["bulk"] * 8, list("abcdefgh")], ids=["tenant", "unknown"])
def test_a_body_waits_for_one_of_a_flood_and_not_for_all(flood, late):
    bodies = [{"model": name, "input": TEXT} for name in flood]
    assert order_of_parsing([*bodies, late]) == [flood[0], "é", *flood[1:]]
