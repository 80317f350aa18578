"""Running the app on uvicorn, from binding the port to draining at SIGTERM."""

import asyncio
import logging
import math
import os
import signal
import socket
import sys

import uvicorn
from starlette.types import ASGIApp

from pyinterp._tenants.model import UsageError
from pyinterp.serve._app import create_app
from pyinterp.serve._config import Config
from pyinterp.serve._pool import LoadError
from pyinterp.serve._repository import Repository

TOKEN_VARIABLE = "PYINTERP_ADMIN_TOKEN"
_SENDING_SECONDS = 3


def run_server(config: Config) -> int:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("pyinterp").setLevel(logging.INFO)
    # uvicorn drains at SIGTERM, then raises the signal again for the handler that it found.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with listen(config.host, config.port) as listener:
        try:
            asyncio.run(_serve(config, listener))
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


def http_server(app: ASGIApp, drain_seconds: int | None = None) -> uvicorn.Server:
    return uvicorn.Server(
        uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=drain_seconds,
        )
    )


async def _serve(config: Config, listener: socket.socket) -> None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    repository = Repository(config)
    app = create_app(repository, token, f"the server was started without {TOKEN_VARIABLE}")
    # Not in the app's lifespan, where uvicorn would bury a tenant's mistake in its own traceback.
    async with repository:
        host = f"[{config.host}]" if ":" in config.host else config.host
        names = ", ".join(repository.loaded) or "no tenant yet"
        print(f"Serving {names} on http://{host}:{listener.getsockname()[1]}", flush=True)
        # By then every request has ended, and what is left is clients that do not read.
        longest = max((tenant.timeout for tenant in config.tenants.values()), default=0)
        await http_server(app, math.ceil(longest) + _SENDING_SECONDS).serve([listener])
