"""Slow, silent, huge and vanishing clients of one tenant of a server, while others are checked.

The server is a child process on loopback. Whatever the rude clients do, every request to another
tenant must get its own right answer, and the server must stay within the memory that it promises.
"""

import contextlib
import gzip
import http.client
import json
import os
import random
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from scenarios.driver import Run
from scenarios.signing import Checker

MB = 2**20
TOKEN = "stress"
BUDGET, MAX_CONNECTIONS, CONNECTION_BYTES = 256 * MB, 256, 2 * MB
MODEL = """
def load(): return {}
def forward(weights, x): return x.neg()
"""
SIGNING = """
import pyinterp
signature = pyinterp.current_tenant().params["signature"]
pyinterp.override("aten::neg", lambda base, x: x + signature)
"""
# Its first value says how many values it answers with, or, if negative, that it never answers.
TARGET = """
import pyinterp
@pyinterp.override("aten::neg")
def neg(base, x):
    while x[0] < 0: pass
    return pyinterp.rand(1, dtype=x.dtype).expand(int(x[0]))
"""
LIMITS = f"""
max_connections = {MAX_CONNECTIONS}
max_body_bytes = {2 * MB}
max_json_bytes = {MB // 16}
max_output_bytes = {8 * MB}
max_buffered_bytes = {16 * MB}
send_timeout = 1

[tenants.target]
model = "model.py"
file = "target.py"
queue_size = 8
timeout = 2
"""
TARGET_PATH = "/v2/models/target/infer"
BUSY = {408, 503, 504}


def body_of(values: list[float]) -> bytes:
    tensor = {"name": "x", "datatype": "FP64", "shape": [len(values)], "data": values}
    return json.dumps({"inputs": [tensor]}, separators=(",", ":")).encode()


def head_of(path: str, length: int) -> bytes:
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()


class Server:
    def __init__(self, cleanup: contextlib.ExitStack, bystanders: int) -> None:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        tables = [
            f'[tenants.t{n}]\nmodel = "model.py"\nfile = "signing.py"\nqueue_size = 4\n'
            f"timeout = 300\nparams.signature = {n}\n"
            for n in range(bystanders)
        ]
        files = {"model.py": MODEL, "signing.py": SIGNING, "target.py": TARGET}
        for name, text in (files | {"serve.toml": LIMITS + "".join(tables)}).items():
            (folder / name).write_text(text)
        self.log = folder / "log"
        self.process = subprocess.Popen(
            [
                sys.executable,
                "-m",
                "pyinterp",
                "serve",
                "--port=0",
                f"--config={folder}/serve.toml",
            ],
            stdout=subprocess.PIPE,
            stderr=cleanup.enter_context(self.log.open("w")),
            env=os.environ | {"PYINTERP_ADMIN_TOKEN": TOKEN, "PYINTERP_MEMORY_BYTES": str(BUDGET)},
        )
        cleanup.enter_context(self.process)
        cleanup.callback(self.process.kill)
        banner = self.process.stdout.readline()
        if not banner:
            raise RuntimeError(self.log.read_text())
        self.port = int(banner.rpartition(b":")[2])
        self.most_bytes = self.resident_bytes() + BUDGET + MAX_CONNECTIONS * CONNECTION_BYTES

    def resident_bytes(self) -> int:
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGESIZE")

    def ask(self, path: str, body: bytes | None = None, **headers: str) -> tuple[int, bytes]:
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        with contextlib.closing(connection):
            headers = {name.replace("_", "-"): value for name, value in headers.items()}
            connection.request("GET" if body is None else "POST", path, body, headers)
            reply = connection.getresponse()
            return reply.status, reply.read()

    @contextlib.contextmanager
    def rudely(self, rng: random.Random) -> Iterator[socket.socket]:
        """A connection that the server may drop at any time, and that may end with a reset."""
        with socket.create_connection(("127.0.0.1", self.port)) as client:
            if rng.random() < 0.5:
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            with contextlib.suppress(ConnectionError):
                yield client

    def finish(self, check: Checker) -> None:
        """With the clients gone, nothing may stay admitted, and SIGTERM must end it cleanly."""
        while b'pyinterp_admitted_requests{tenant="target"} 0.0' not in self.ask("/metrics")[1]:
            time.sleep(0.05)  # One that stays is a hang for the watchdog.
        self.process.terminate()
        check.equal("the server's exit status", self.process.wait(), 0)
        check.equal("tracebacks in its log", self.log.read_text().partition("Traceback")[2], "")


def start(run: Run, interpreters: int) -> None:
    bystanders = min(interpreters, 4)
    server = Server(run.cleanup, bystanders)
    run.cleanup.callback(server.finish, run.check)
    largest = body_of([1] * (MB - 100))
    bomb = gzip.compress(bytes(64 * MB))

    def checking(tenant: int):
        def step(rng: random.Random, check: Checker) -> None:
            values = [rng.randrange(10**6) / 4 for _ in range(rng.choice([1, 100, 20_000]))]
            status, answer = server.ask(f"/v2/models/t{tenant}/infer", body_of(values))
            got = json.loads(answer)["outputs"][0]["data"] if status == 200 else answer
            check.equal("a bystander's answer", got, [value + tenant for value in values])

        return step

    def silent(rng: random.Random, check: Checker) -> None:
        starts = [b"", b"POST /v2/mo", head_of(TARGET_PATH, MB), head_of("/v1/completions", 999)]
        with contextlib.ExitStack() as stack:
            for _ in range(rng.randrange(1, 40)):
                stack.enter_context(server.rudely(rng)).sendall(rng.choice(starts))
            time.sleep(rng.uniform(0, 0.3))
        time.sleep(rng.uniform(0, 0.6))  # so that the other rude clients get in too

    def slow_sender(rng: random.Random, check: Checker) -> None:
        body = body_of([1])
        with server.rudely(rng) as client:
            for byte in head_of(TARGET_PATH, len(body)) + body:
                client.send(bytes([byte]))
                time.sleep(rng.uniform(0, 0.005))
            client.recv(1)

    def slow_reader(rng: random.Random, check: Checker) -> None:
        body = body_of([400_000])
        with server.rudely(rng) as client:
            client.sendall(head_of(TARGET_PATH, len(body)) + body)
            for _ in range(rng.randrange(15)):
                client.recv(1)
                time.sleep(0.1)

    def vanishing(rng: random.Random, check: Checker) -> None:
        body = rng.choice([largest, body_of([-1]), body_of([300_000])])
        request = head_of(TARGET_PATH, len(body)) + body
        with server.rudely(rng) as client:
            client.sendall(request[: rng.choice([len(request), rng.randrange(len(request))])])
            time.sleep(rng.uniform(0, 0.2))

    def huge(rng: random.Random, check: Checker) -> None:
        expected, body, headers = rng.choice(
            [
                (200, largest, {}),
                (400, largest.replace(b"1]}", b"x]}"), {}),
                (400, b"[" * MB, {}),
                (400, body_of([2**40]), {}),
                (413, bytes(3 * MB), {}),
                (413, bomb, {"Content_Encoding": "gzip"}),
            ]
        )
        status, _ = server.ask(TARGET_PATH, body, **headers)
        check.equal("a huge request's status", expected if status in BUSY else status, expected)

    def replacing(rng: random.Random, check: Checker) -> None:
        name = rng.choice(["target", f"t{rng.randrange(bystanders)}"])
        path = f"/v2/repository/models/{name}/load"
        check.equal("a load", server.ask(path, b"", Authorization=f"Bearer {TOKEN}"), (200, b""))
        over = max(server.resident_bytes() - server.most_bytes, 0)
        check.equal("bytes of memory past the bound", over, 0)
        time.sleep(0.5)

    for tenant in range(bystanders):
        run.spawn(checking(tenant))
    for step in (silent, slow_sender, slow_reader, vanishing, huge, huge, replacing):
        run.spawn(step, least=3)
