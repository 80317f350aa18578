"""Eight tenants on MiniLM at 16 tokens, beside one process per tenant: PyTorch's, and ours.

Every other tenant uses the tanh gelu. Each has one client, which sends its next request when the
last is answered, in binary, over loopback. Our own forked processes have our kernels, so their
ratio to PyTorch is the part of the gain that is kernel speed.
"""

import asyncio
import json
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np

from benchmarks import _minilm, _servers
from benchmarks._servers import Servers
from benchmarks.harness import Result, installed, pss_mb

TENANTS, ROUNDS, SECONDS = 8, 4, 2.0


@dataclass(frozen=True, order=True)
class Load:
    per_second: float
    latencies: list[float]
    answers: list[bytes]  # each tenant's last embedding

    def __str__(self) -> str:
        cuts = statistics.quantiles(self.latencies, n=100, method="inclusive")
        return f"p50 {cuts[49] * 1e3:.1f} ms, p99 {cuts[98] * 1e3:.1f} ms"


def run() -> Iterator[Result]:
    peers = ["spawn", "fork"] if installed("torch") else []
    systems = {"ours": partial(_ours, forked=False), "ours forked": partial(_ours, forked=True)}
    systems |= {method: partial(_pytorch, method) for method in peers}
    # Memory is measured with one system running, or they would share the pages of their libraries.
    memory = {}
    for name, start in systems.items():
        with start() as servers:
            asyncio.run(_load(servers, 0.5))
            memory[name] = sum(map(pss_mb, servers.pids))
    with ExitStack() as stack:
        running = {name: stack.enter_context(start()) for name, start in systems.items()}
        for servers in running.values():
            asyncio.run(_load(servers, 0))  # All have started before any is timed.
        rounds = [
            {name: asyncio.run(_load(servers, SECONDS)) for name, servers in running.items()}
            for _ in range(ROUNDS)
        ]
    best = {name: max(loads[name] for loads in rounds) for name in systems}

    labels = {"ours": "pyinterp serve", "spawn": "PyTorch, spawned", "fork": "PyTorch, forked"}
    labels["ours forked"] = "pyinterp, forked"
    for name, load in best.items():
        got, ours = (np.frombuffer(b"".join(x.answers), np.float32) for x in (load, best["ours"]))
        np.testing.assert_allclose(got, ours, atol=1e-4)
        note = f"{load}, {memory[name]:.0f} MB PSS"
        yield Result(f"{TENANTS} tenants, {labels[name]}", load.per_second, "requests/s", note=note)
    if peers:
        for peer, bound in zip(peers, (0.2, 0.7), strict=True):
            ratio = memory["ours"] / memory[peer]
            yield Result(f"Total PSS against {labels[peer]}", ratio, "x", bound, pytorch=1)
        pytorch = max(best[peer].per_second for peer in peers)
        ratio = best["ours"].per_second / pytorch
        yield Result("Throughput against the better of the two", ratio, "x", None, 1.3, pytorch=1)
        ratio = best["ours forked"].per_second / pytorch
        yield Result(
            "Of that, kernel speed: our forked processes against it", ratio, "x", pytorch=1
        )
    ratio = best["ours"].per_second / best["ours forked"].per_second
    yield Result("The rest: one process against our forked ones", ratio, "x")


@contextmanager
def _ours(forked: bool) -> Iterator[Servers]:
    files = [{}, {"file": _minilm.EXAMPLE / "tanh_gelu.py"}]
    tenants = [files[index % 2] for index in range(TENANTS)]
    with _servers.ours(_minilm.EXAMPLE / "model.py", tenants, forked=forked) as servers:
        yield servers


@contextmanager
def _pytorch(method: str) -> Iterator[Servers]:
    with _servers.process("benchmarks._pytorch_servers", method, str(TENANTS)) as (parent, lines):
        pids, ports = zip(*(map(int, next(lines).split()) for _ in range(TENANTS)), strict=True)
        # Only a forking parent is needed: it holds its share of the children's pages.
        yield Servers([*pids, parent] if method == "fork" else [*pids], [*ports])


def _request(tenant: int) -> bytes:
    arrays = _minilm.inputs(16)
    inputs = [
        {"name": name, "datatype": "INT64", "shape": array.shape}
        | {"parameters": {"binary_data_size": array.nbytes}}
        for name, array in arrays.items()
    ]
    head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    body = head + b"".join(array.tobytes() for array in arrays.values())
    return (
        f"POST /v2/models/t{tenant}/infer HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        f"Inference-Header-Content-Length: {len(head)}\r\nContent-Length: {len(body)}\r\n\r\n"
    ).encode() + body


async def _load(servers: Servers, seconds: float) -> Load:
    """A bare client, because it shares the cores with the servers. Each sends at least once."""
    latencies, start = [], time.perf_counter()

    async def client(tenant: int, port: int) -> bytes:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        request = _request(tenant)
        while True:
            sent = time.perf_counter()
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            length = head.partition(b"\r\ncontent-length:")[2].partition(b"\r\n")[0]
            body = await reader.readexactly(int(length))
            if not head.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(f"tenant {tenant} answered {head + body!r}")
            latencies.append(time.perf_counter() - sent)
            if time.perf_counter() - start > seconds:
                writer.close()
                return body[-384 * 4 :]

    async with asyncio.timeout(seconds + 300):
        answers = await asyncio.gather(*map(client, range(TENANTS), servers.ports, strict=True))
    return Load(len(latencies) / (time.perf_counter() - start), latencies, answers)
