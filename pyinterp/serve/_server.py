"""Running the app on uvicorn, from binding the port to draining at SIGTERM."""

import asyncio
import functools
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from pyinterp._engine import memory
from pyinterp._errors import UsageError
from pyinterp.serve._access import Access
from pyinterp.serve._app import create_app
from pyinterp.serve._config import Config
from pyinterp.serve._connections import Connection, Connections
from pyinterp.serve._repository import Repository
from pyinterp.serve._threads import LoadError

TOKEN_VARIABLE = "PYINTERP_ADMIN_TOKEN"

log = logging.getLogger("pyinterp.serve")


def run_server(config: Config) -> int:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("pyinterp").setLevel(logging.INFO)
    # uvicorn drains at SIGTERM, then raises the signal again for the handler that it found.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    access = Access(config, os.environ.get(TOKEN_VARIABLE, "").strip())
    with listen(config.host, config.port) as listener:
        try:
            asyncio.run(serve(Repository(config), access, listener))
        except LoadError as error:
            print(error.details, file=sys.stderr)
            return 1
    return 0


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise UsageError(f"cannot listen on host {host}, port {port}: {error}") from None
    # asyncio sets this only on sockets of its own making; without it each answer waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Server(uvicorn.Server):
    """uvicorn takes its time to drain at start-up, and a tenant loaded later may need more."""

    def __init__(self, config: uvicorn.Config, drain_seconds: Callable[[], int]) -> None:
        super().__init__(config)
        self._drain_seconds = drain_seconds

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.config.timeout_graceful_shutdown = self._drain_seconds()
        log.info("stopping; requests have %d s to finish", self.config.timeout_graceful_shutdown)
        await super().shutdown(sockets)


def http_server(
    app: ASGIApp, config: Config, repository: Repository | None = None
) -> uvicorn.Server:
    """With a `repository`, a shutdown also waits for the tenants that it has loaded since."""
    protocol: Any = functools.partial(Connection, Connections(config))
    settings = uvicorn.Config(
        app, http=protocol, lifespan="off", ws="none", log_config=None, access_log=False
    )
    return _Server(settings, lambda: (repository or config).drain_seconds)


async def serve(repository: Repository, access: Access, listener: socket.socket) -> None:
    config = repository.config
    app = create_app(repository, access, f"the server was started without {TOKEN_VARIABLE}")
    # Not in the app's lifespan, where uvicorn would bury a tenant's mistake in its own traceback.
    async with repository:
        host = f"[{config.host}]" if ":" in config.host else config.host
        folder = [f"the tenants in {config.folder.path}"] if config.folder else []
        names = ", ".join([*repository.loaded, *folder]) or "no tenant yet"
        server = http_server(app, config, repository)
        budget = memory.budget()
        log.info(
            "requests hold at most %d MiB (%s): %d of KV caches, %d of activations, and %d of "
            "bodies and answers",
            budget.total >> 20,
            memory.VARIABLE,
            *(size >> 20 for size in (budget.kv_caches, budget.activations, budget.transfers)),
        )
        print(f"Serving {names} on http://{host}:{listener.getsockname()[1]}", flush=True)
        await server.serve([listener])
