"""Serve tenants over HTTP, with the Open Inference Protocol (KServe v2) and OpenAI's API.

With no model and no --config, it serves the demo. Set PYINTERP_API_KEYS to require a key, and
PYINTERP_ADMIN_TOKEN to allow loading and unloading tenants while it runs.
"""

import argparse
import dataclasses
from pathlib import Path

from pyinterp import demo
from pyinterp._errors import UsageError
from pyinterp.cli._shared import (
    add_host_torch_option,
    add_optional_model,
    add_tenant_option,
    tenant_keywords,
)
from pyinterp.serve._config import Config, FolderConfig, TenantConfig, read_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_optional_model(parser)
    add_tenant_option(parser)
    parser.add_argument(
        "--folder", type=Path, help="a folder of PEFT adapters, each a tenant that loads on request"
    )
    add_host_torch_option(parser)
    parser.add_argument("--config", type=Path, metavar="FILE", help="models and tenants, in TOML")
    parser.add_argument("--host", help=f"default: {Config.host}")
    parser.add_argument("--port", type=int, help=f"default: {Config.port}; 0 picks a free one")
    parser.add_argument(
        "--no-api-key", action="store_true", help="let everyone in, even beyond loopback"
    )


def main(args: argparse.Namespace) -> int:
    config = _config(args)
    given = {key: value for key in ("host", "port") if (value := getattr(args, key)) is not None}
    given |= {key: True for key in ("host_torch", "no_api_key") if getattr(args, key)}
    try:
        from pyinterp.serve._server import run_server
    except ModuleNotFoundError as error:
        raise UsageError(
            f"serving needs {error.name}: install pyinterp-dispatch with its extra, as in "
            "`pip install '.[serve]'` in a checkout"
        ) from None
    return run_server(dataclasses.replace(config, **given))


def _config(args: argparse.Namespace) -> Config:
    if args.config:
        if args.model or args.tenant or args.precision or args.folder:
            raise UsageError(
                "--config names the models and tenants, so give no MODEL or --tenant, "
                "and no --precision or --folder"
            )
        return read_config(args.config)
    if args.folder and not args.model:
        raise UsageError("--folder needs the MODEL that its adapters were trained on")
    model = args.model or demo.MODEL
    tenants = tenant_keywords(args) if args.tenant or not args.folder else {}
    folder = None
    if args.folder:
        for_all = [option for option in args.precision if "=" not in option]
        if not tenants and for_all != args.precision:
            raise UsageError("--precision NAME=... needs a --tenant of that name")
        defaults = TenantConfig("defaults", model, precision=for_all[-1] if for_all else None)
        folder = FolderConfig(args.folder, defaults)
    elif not tenants:
        if args.model:
            raise UsageError("name at least one tenant with --tenant NAME[=FILE], or a --folder")
        tenants = {name: {"file": file} for name, file in demo.TENANTS.items()}
    return Config(
        {name: TenantConfig(name, model, **keys) for name, keys in tenants.items()}, folder
    )
