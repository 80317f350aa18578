"""The tenants that a command's MODEL and --tenant name, or else its --config."""

import argparse

from pyinterp import demo
from pyinterp._errors import UsageError
from pyinterp.cli._shared import tenant_keywords
from pyinterp.serve._config import TenantConfig, check_files, read_config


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
    if not config.tenants:
        raise UsageError(f"{args.config} has no [tenants.NAME]; those of its [folder] do not count")
    args.host_torch |= config.host_torch
    for tenant in config.tenants.values():
        check_files(tenant)
    return list(config.tenants.values())
