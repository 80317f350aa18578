"""The server's app as a Ray Serve deployment: `serve run pyinterp.serve.ray:build config=FILE`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ray import serve
from starlette.applications import Starlette

from pyinterp.serve._app import create_app
from pyinterp.serve._config import read_config
from pyinterp.serve._repository import Repository

__all__ = ["build"]


def build(args: Mapping[str, Any]) -> Any:
    """The Serve application for `config`, the path of a serve.toml, with `replicas` replicas.

    Each replica is a process that reads the config, and has its own models and interpreters.
    """
    if "config" not in args or args.keys() - {"config", "replicas"}:
        raise ValueError(f"expected config=FILE and optionally replicas=N; got {dict(args)}")
    path = Path(args["config"]).absolute()
    tenants = read_config(path).tenants.values()

    def make_app() -> Starlette:
        why = "a request reaches only one Ray replica; change the config and deploy again"
        return create_app(Repository(read_config(path)), token=None, why_no_token=why)

    deployment = serve.deployment(
        serve.ingress(make_app)(),
        name="pyinterp",
        num_replicas=int(args.get("replicas", 1)),
        # With Ray's small default, one stuck tenant's requests would shut the others out.
        max_ongoing_requests=sum(tenant.replicas + tenant.queue_size + 1 for tenant in tenants),
    )
    return deployment.bind()
