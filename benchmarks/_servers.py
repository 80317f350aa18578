"""Our servers for the serving benchmarks: one process for all tenants, or a forked one for each.

As `python -m benchmarks._servers CONFIG`, it is the forking parent, and prints `pid port` for each.
"""

import asyncio
import contextlib
import dataclasses
import gc
import json
import multiprocessing
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pyinterp
from pyinterp.serve import _server
from pyinterp.serve._access import Access
from pyinterp.serve._app import create_app
from pyinterp.serve._config import Config, TenantConfig, read_config
from pyinterp.serve._repository import Repository


@dataclasses.dataclass(frozen=True)
class Servers:
    pids: list[int]
    ports: list[int]  # one for each tenant, whose names are t0, t1 and so on


@contextlib.contextmanager
def process(*arguments: str) -> Iterator[tuple[int, Iterator[str]]]:
    """A Python module's process id, and its output."""
    command = [sys.executable, "-m", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout
        try:
            yield child.pid, child.stdout
        finally:
            child.terminate()


@contextlib.contextmanager
def ours(
    model: Path, tenants: Sequence[Mapping[str, object]], *, forked: bool = False, top: str = ""
) -> Iterator[Servers]:
    """`tenants` has each one's keys of serve.toml, and `top` the lines for the whole server."""
    lines = ["access_log = false", top]
    for index, keys in enumerate(tenants):
        lines.append(f"[tenants.t{index}]")
        for key, value in {"model": model, **keys}.items():
            lines.append(f"{key} = {json.dumps(value, default=str, ensure_ascii=False)}")
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as file:
        print(*lines, sep="\n", file=file, flush=True)
        if forked:
            with process("benchmarks._servers", file.name) as (parent, output):
                children = [next(output).split() for _ in tenants]
                pids = [int(pid) for pid, _ in children]
                yield Servers([*pids, parent], [int(port) for _, port in children])
        else:
            with process("pyinterp", "serve", "--port=0", "--config", file.name) as (pid, output):
                port = int(next(output).rpartition(":")[2])
                yield Servers([pid], [port] * max(len(tenants), 1))


def _serve_alone(tenant: TenantConfig, model: pyinterp.Model, listener: socket.socket) -> None:
    # With more processes than cores, passing work to other threads only costs time.
    tenant = dataclasses.replace(tenant, share=False)
    repository = Repository(Config({tenant.name: tenant}, access_log=False))
    repository.models.newest[tenant.model.resolve()] = repository.models.share(model)
    repository.models._stamps[model] = {}

    async def serve() -> None:
        async with repository:
            served = repository.find(tenant.name)
            assert served.model is model, "each child has loaded a model of its own"
            served.tenant.interpreter.call(pyinterp.set_num_threads, 1)
            app = create_app(repository, Access(repository.config), "none is needed")
            await _server.http_server(app, repository.config).serve([listener])

    asyncio.run(serve())


def _warm_up(model: pyinterp.Model) -> None:
    """Pack the weights before the fork, so that the children share that copy too."""
    from benchmarks import _decoder, _minilm

    # In the main interpreter, since a tenant's copies would go when it closes.
    if model.program:
        _decoder.Decoder(model.program).append(range(1, 33), [1])
    else:
        inputs = {name: pyinterp.tensor(array) for name, array in _minilm.inputs(16).items()}
        runpy.run_path(str(_minilm.EXAMPLE / "model.py"))["forward"](model.weights, **inputs)


def main(config: Config) -> None:
    (path,) = {tenant.model for tenant in config.tenants.values()}
    model = pyinterp.load_model(path)
    _warm_up(model)
    gc.freeze()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # Exiting ends the daemon children.
    for tenant in config.tenants.values():
        listener = _server.listen("127.0.0.1", 0)
        child = multiprocessing.get_context("fork").Process(
            target=_serve_alone, args=(tenant, model, listener), daemon=True
        )
        child.start()
        os.write(1, f"{child.pid} {listener.getsockname()[1]}\n".encode())
    while True:  # `signal.pause` would miss a signal that one of the engine's threads gets.
        time.sleep(0.2)


if __name__ == "__main__":
    main(read_config(Path(sys.argv[1])))
