"""LoRA adapters, from the folders that PEFT saves."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import pyinterp
from pyinterp.recipes._adapter import register
from pyinterp.recipes._peft import read_adapter

if TYPE_CHECKING:
    from pyinterp import Program
    from pyinterp._dispatch.registration import Group


def lora(folder: str | os.PathLike[str], program: Program | None = None) -> Group:
    """Apply an adapter to the tenant's model, until `.remove()` or the end of a `with` block.

    Each layer gets an `after` hook, which `registrations()` lists. Outside a tenant, give the
    `program` that the adapter is for.
    """
    if program is None:
        model = pyinterp.current_tenant().model
        if model is None:
            raise ValueError(f"{os.fspath(folder)}: this tenant has no model for an adapter")
        return register(read_adapter(folder, model.program, model.weights), model)
    adapter = read_adapter(folder, program, program.weights)
    if adapter["weights"]:
        raise ValueError(
            f"{os.fspath(folder)}: the adapter also replaces {next(iter(adapter['weights']))!r}, "
            "and a Program cannot change; use Tenant(model, adapter=...)"
        )
    return register(adapter, None)
