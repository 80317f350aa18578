"""32 tenants with an adapter each stream SmolLM2's text over HTTP, beside 32 forked processes.

Each of those runs one of our own tenants, and was forked once the weights were loaded and packed.
Every client sends a prompt of 128 tokens. Once all have their first token, the two systems take
turns to decode: the other is stopped by a signal meanwhile. A chunk counts as one token.
"""

import asyncio
import contextlib
import itertools
import json
import os
import signal
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import _exported, _servers
from benchmarks._speakers import PROMPT, write_adapter
from benchmarks.harness import Result, pss_mb

TENANTS, ROUNDS, SECONDS = 32, 3, 4.0
_SETTLING_SECONDS = 0.3


class Clients:
    """One stream for each tenant of a system."""

    def __init__(self, servers: _servers.Servers) -> None:
        self.servers = servers
        self.first_token: list[float] = []
        self.rates: list[float] = []
        self.gaps: list[float] = []
        self._times: list[list[float]] = [[] for _ in servers.ports]
        self._all_started = asyncio.Event()

    def send_signal(self, number: int) -> None:
        for pid in self.servers.pids:
            os.kill(pid, number)

    async def start(self, group: asyncio.TaskGroup) -> list[asyncio.Task[None]]:
        tasks = [group.create_task(self._stream(index)) for index in range(TENANTS)]
        await self._all_started.wait()
        self.send_signal(signal.SIGSTOP)
        return tasks

    async def take_turn(self) -> None:
        self.send_signal(signal.SIGCONT)
        await asyncio.sleep(_SETTLING_SECONDS)
        for times in self._times:
            times.clear()
        start = time.perf_counter()
        await asyncio.sleep(SECONDS)
        self.rates.append(sum(map(len, self._times)) / (time.perf_counter() - start))
        self.gaps += [b - a for times in self._times for a, b in itertools.pairwise(times)]
        self.send_signal(signal.SIGSTOP)

    async def _stream(self, index: int) -> None:
        request = {"model": f"t{index}", "prompt": PROMPT, "max_tokens": 800}
        body = json.dumps(request | {"temperature": 0, "stream": True})
        head = f"POST /v1/completions HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}"
        reader, writer = await asyncio.open_connection("127.0.0.1", self.servers.ports[index])
        with contextlib.closing(writer):
            sent = time.perf_counter()
            writer.write(f"{head}\r\n\r\n{body}".encode())
            if b" 200 " not in (status := await reader.readline()):
                raise RuntimeError(f"tenant {index} answered {status + await reader.read(999)!r}")
            self.first_token.append(time.perf_counter() - sent)
            if len(self.first_token) == TENANTS:
                self._all_started.set()
            async for line in reader:
                if line.startswith(b"data: "):
                    if b'"finish_reason":null' not in line:
                        raise RuntimeError(f"the stream of tenant {index} ended early: {line!r}")
                    self._times[index].append(time.perf_counter())


async def _measure(systems: list[Clients]) -> None:
    for clients in systems:  # All have started before any is timed.
        for port in set(clients.servers.ports):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(b"GET /v1/models HTTP/1.0\r\n\r\n")
            await reader.read()
            writer.close()
    async with asyncio.timeout(600), asyncio.TaskGroup() as group:
        streams = [task for clients in systems for task in await clients.start(group)]
        for _, clients in itertools.product(range(ROUNDS), systems):
            await clients.take_turn()
        for stream in streams:
            stream.cancel()


def run() -> Iterator[Result]:
    model = _exported.smollm2_folder()
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        adapters = [write_adapter(model, scratch / str(seed), seed) for seed in range(TENANTS)]
        tenants = [{"adapter": adapter, "timeout": 600} for adapter in adapters]
        systems = {}
        for name, forked in {"one process": False, "forked processes": True}.items():
            servers = stack.enter_context(_servers.ours(model, tenants, forked=forked))
            systems[name] = Clients(servers)
            stack.callback(systems[name].send_signal, signal.SIGCONT)
        asyncio.run(_measure(list(systems.values())))
        memory = {name: sum(map(pss_mb, each.servers.pids)) for name, each in systems.items()}

    for name, clients in systems.items():
        gap = statistics.quantiles(clients.gaps, n=100, method="inclusive")[98]
        note = (
            f"median time to first token {statistics.median(clients.first_token):.1f} s with all "
            f"arriving at once, p99 between tokens {gap * 1e3:.0f} ms, {memory[name]:.0f} MB PSS"
        )
        case = f"{TENANTS} adapter tenants over HTTP, {name}"
        yield Result(case, max(clients.rates), "tokens/s", note=note)
    ours, forked_rate = (max(clients.rates) for clients in systems.values())
    yield Result("One process against the forked ones", ours / forked_rate, "x", at_least=5)
