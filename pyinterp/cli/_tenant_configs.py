"""The tenants that a command's MODEL and --tenant name, or else its --config."""

import argparse

from pyinterp import demo
from pyinterp._errors import UsageError
from pyinterp.cli._shared import tenant_keywords
from pyinterp.serve._config import (
    FolderConfig,
    TenantConfig,
    check_files,
    check_folder,
    names_in,
    read_config,
    tenant_in,
)


def tenant_configs(args: argparse.Namespace) -> list[TenantConfig]:
    """With none of these, they are the demo's. A --config may also set `args.host_torch`."""
    if not args.config:
        if not args.tenant and args.model:
            args.tenant = ["plain"]
        tenants = tenant_keywords(args) or {n: {"file": f} for n, f in demo.TENANTS.items()}
        for each in tenants.values():
            if each.get("file"):
                each["file"].stat()  # before a load that may take minutes
        return [TenantConfig(n, args.model or demo.MODEL, **keys) for n, keys in tenants.items()]
    if args.model or args.tenant or args.precision:
        raise UsageError(
            "--config names the models and tenants, so give no MODEL, --tenant or --precision"
        )
    config = read_config(args.config)
    args.host_torch |= config.host_torch
    for tenant in config.tenants.values():
        check_files(tenant)
    found = _tenants_in(config.folder) if config.folder else []
    every = [*config.tenants.values(), *(each for each in found if each.name not in config.tenants)]
    if not every:
        raise UsageError(f"{args.config} has no [tenants.NAME], and its [folder] has no tenant")
    return every


def _tenants_in(folder: FolderConfig) -> list[TenantConfig]:
    check_folder(folder)
    if len(names := names_in(folder)) > folder.max_loaded:
        raise UsageError(
            f"this command loads all {len(names)} tenants in {folder.path} at once, and "
            f"folder.max_loaded is {folder.max_loaded}; raise that, or choose some with MODEL and "
            "--tenant NAME=FOLDER"
        )
    return [tenant for name in names if (tenant := tenant_in(folder, name))]
