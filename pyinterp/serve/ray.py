"""The server's app as a Ray Serve deployment: `serve run pyinterp.serve.ray:build config=FILE`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ray
from ray import serve
from starlette.applications import Starlette

from pyinterp.serve._access import Access
from pyinterp.serve._app import create_app
from pyinterp.serve._config import Config, read_config
from pyinterp.serve._repository import Repository

__all__ = ["build"]


class _Replica:
    app: Starlette  # Ray's ingress sets it.

    async def check_health(self) -> None:
        """Loading is off under Ray, so only a new replica brings a tenant back."""
        repository: Repository = self.app.state.repository
        if lost := [name for name in repository.loaded if not repository.is_ready(name)]:
            raise RuntimeError(f"these tenants have no interpreter left: {', '.join(lost)}")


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

    def make_app() -> Starlette:
        why = "a request reaches only one Ray replica; change the config and deploy again"
        current = read_config(path)
        return create_app(Repository(current), Access(current), why)

    deployment = serve.deployment(
        serve.ingress(make_app)(_Replica),
        name="pyinterp",
        num_replicas=replicas,
        ray_actor_options={"num_cpus": cpus},
        # With Ray's small default, one stuck tenant's requests would shut the others out.
        max_ongoing_requests=sum(tenant.places + 1 for tenant in config.tenants.values()),
        graceful_shutdown_timeout_s=config.drain_seconds,
    )
    return deployment.bind()


def _cpus_used(config: Config, replicas: int) -> int:
    """A replica that asked for more than the cluster can give would wait for ever to be placed."""
    if ray.is_initialized():
        nodes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    else:
        nodes = [os.process_cpu_count() or 1]
    seats = sum(tenant.seats for tenant in config.tenants.values() if tenant.autoload)
    for cpus in range(min(seats, max(nodes)), 1, -1):
        if sum(node // cpus for node in nodes) >= replicas:
            return cpus
    return 1
