"""One tenant's latency while another is flooded with the largest JSON bodies that are allowed.

The yardstick is its latency while the other tenant is merely busy: as many clients send that one
tiny requests, which keep its one replica computing. The two loads take turns, under default limits.
"""

import contextlib
import http.client
import json
import multiprocessing
import re
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import _servers
from benchmarks.harness import Result
from pyinterp._engine.memory import budget
from pyinterp.serve._config import Config

CLIENTS, ROUNDS, SECONDS = 16, 4, 3.0
MODEL = """
import pyinterp

def load():
    return pyinterp.ones(48, 48)  # too small to be split among threads, so it keeps one core busy

def forward(weights, x):
    if len(x) == 1:
        for _ in range(4000):
            weights @ weights
    return x.sum()
"""


def run() -> Iterator[Result]:
    latencies: dict[str, list[float]] = {"busy": [], "flooded": []}
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.py")
        model.write_text(MODEL)
        with _servers.ours(model, [{}, {}]) as servers:
            (pid,), port = servers.pids, servers.ports[0]
            _latencies(port, 0.3)
            at_rest = _megabytes(pid, "VmRSS")
            for _ in range(ROUNDS):
                for load, times in latencies.items():
                    with _loading(port, flooded=load == "flooded"):
                        times += _latencies(port, SECONDS)
            growth = _megabytes(pid, "VmHWM") - at_rest

    p99 = {}
    for load, times in latencies.items():
        cuts = statistics.quantiles(times, n=100, method="inclusive")
        p99[load] = cuts[98]
        note = f"p50 {cuts[49] * 1e3:.1f} ms, {len(times)} requests of 20,000 values"
        yield Result(f"p99 beside a {load} tenant", p99[load] * 1e3, "ms", note=note)
    yield Result("p99 beside the flood", p99["flooded"] / p99["busy"], "x beside a busy tenant", 3)
    bound = round(budget().total / 1e6)
    yield Result("Peak growth of the server's memory", growth, "MB", bound)


def _body(value: str, count: int) -> bytes:
    tensor = {"name": "x", "datatype": "FP32", "shape": [count], "data": "VALUES"}
    values = f"[{','.join([value] * count)}]"
    return json.dumps({"inputs": [tensor]}).replace('"VALUES"', values).encode()


def _ask(connection: http.client.HTTPConnection, tenant: str, body: bytes) -> None:
    connection.request("POST", f"/v2/models/{tenant}/infer", body)
    reply = connection.getresponse()
    answer = reply.read()
    if reply.status != 200:
        raise RuntimeError(f"tenant {tenant} answered {reply.status}: {answer!r}")


def _latencies(port: int, seconds: float) -> list[float]:
    body, times = _body("1.5", 20_000), []
    end = time.perf_counter() + seconds
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        while (sent := time.perf_counter()) < end:
            _ask(connection, "t1", body)
            times.append(time.perf_counter() - sent)
            # Without a pause, quiet spells would hold most of the samples.
            time.sleep(0.005)
    return times


@contextlib.contextmanager
def _loading(port: int, flooded: bool) -> Iterator[None]:
    """The clients have a process of their own, so that they share no GIL with the timed one."""
    context = multiprocessing.get_context("fork")
    started, stop = context.Event(), context.Event()
    clients = context.Process(target=_clients, args=(port, flooded, started, stop))
    clients.start()
    started.wait()
    try:
        yield
    finally:
        stop.set()
        clients.join()
    if clients.exitcode:
        raise RuntimeError("the load on the other tenant failed")


def _clients(port: int, flooded: bool, started: Any, stop: Any) -> None:
    def client() -> None:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        while not stop.is_set():
            _ask(connection, "t0", body)

    try:
        body = _body("1", Config.max_body_bytes // 2 - 64 if flooded else 1)
    finally:
        started.set()
    with ThreadPoolExecutor(CLIENTS) as pool:
        for future in [pool.submit(client) for _ in range(CLIENTS)]:
            future.result()


def _megabytes(pid: int, field: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e6
