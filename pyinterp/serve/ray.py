"""The server's app as a Ray Serve deployment: `serve run pyinterp.serve.ray:build config=FILE`."""

import os
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any

import ray
from ray import serve
from starlette.applications import Starlette
from starlette.types import Message, Scope

from pyinterp._tenants.replica import PURE_SLOTS
from pyinterp.serve import _multiplexing
from pyinterp.serve._access import Access
from pyinterp.serve._app import create_app
from pyinterp.serve._config import Config, TenantConfig, read_config
from pyinterp.serve._repository import Repository

__all__ = ["build"]


def _make_app(path: Path) -> Starlette:
    config = read_config(path)
    why = "a request reaches only one Ray replica; change the config and deploy again"
    return create_app(Repository(config), Access(config), why)


class _Replica:
    app: Starlette  # Ray's ingress sets it.

    async def check_health(self) -> None:
        """Loading is off under Ray, so only a new replica brings a tenant back."""
        repository: Repository = self.app.state.repository
        if lost := repository.out_of_service():
            raise RuntimeError(f"these tenants have no interpreter left: {', '.join(lost)}")


def _multiplexed_replica(path: Path, max_loaded: int) -> type:
    """A replica behind the Router."""

    class Replica(_Replica):
        async def __init__(self) -> None:  # type: ignore[misc]
            self.app = _make_app(path)
            await self.app.state.repository.__aenter__()

        async def __del__(self) -> None:
            await self.app.state.repository.__aexit__()

        # The repository loads and evicts. Serve loads one model at a time, so one slow tenant would
        # hold up the others. It only keeps the list of recent names that its router goes by.
        @serve.multiplexed(max_num_models_per_replica=max_loaded)  # type: ignore[untyped-decorator]
        async def announce(self, name: str) -> None:
            pass

        async def answer(self, scope: Scope, body: bytes) -> AsyncIterator[Message]:
            name, repository = serve.get_multiplexed_model_id(), self.app.state.repository

            async def on_success() -> None:
                if name in repository.loaded and name not in repository.configured:
                    await self.announce(name)

            async for message in _multiplexing.answer(self.app, scope, body, on_success):
                yield message

    return Replica


def build(args: Mapping[str, Any]) -> Any:
    """The Serve application for `config`, the path of a serve.toml, with `replicas` replicas.

    Each replica is a process that reads the config, and has its own models and interpreters.
    It asks Ray for `cpus` CPUs: by default, one for each request that it can run at once, as far
    as the cluster has them.
    """
    if "config" not in args or args.keys() - {"config", "replicas", "cpus"}:
        raise ValueError(
            f"expected config=FILE, and optionally replicas=N and cpus=N; got {dict(args)}"
        )
    path = Path(args["config"]).absolute()
    config = read_config(path)
    replicas = int(args.get("replicas", 1))
    cpus = float(args["cpus"]) if "cpus" in args else _cpus_used(config, replicas)

    # With Ray's small default, one stuck tenant's requests would shut the others out.
    in_flight = sum(
        tenant.replicas * (tenant.concurrency or PURE_SLOTS) + tenant.queue_size + 1
        for tenant in _most_tenants(config)
    )
    limits = {"num_replicas": replicas, "graceful_shutdown_timeout_s": config.drain_seconds}
    limits["max_ongoing_requests"] = in_flight
    deploy = serve.deployment(name="pyinterp", ray_actor_options={"num_cpus": cpus}, **limits)
    if config.folder is None:
        return deploy(serve.ingress(lambda: _make_app(path))(_Replica)).bind()
    behind = deploy(_multiplexed_replica(path, config.folder.max_loaded)).bind()
    router = serve.deployment(name="router", ray_actor_options={"num_cpus": 0}, **limits)
    return router(_multiplexing.Router).bind(config, behind)


def _most_tenants(config: Config) -> list[TenantConfig]:
    folder = config.folder
    return [*config.tenants.values(), *([folder.defaults] * folder.max_loaded if folder else [])]


def _cpus_used(config: Config, replicas: int) -> int:
    """A replica that asked for more than the cluster can give would wait for ever to be placed."""
    if ray.is_initialized():
        nodes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    else:
        nodes = [os.process_cpu_count() or 1]
    slots = sum(
        tenant.replicas * (tenant.concurrency or 1)
        for tenant in _most_tenants(config)
        if tenant.autoload
    )
    for cpus in range(min(slots, max(nodes)), 1, -1):
        if sum(node // cpus for node in nodes) >= replicas:
            return cpus
    return 1
