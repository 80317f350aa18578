"""Run a model in several tenants at once, and compare each with the base result."""

import argparse
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pyinterp import Tensor
from pyinterp._tenants.model import load_model
from pyinterp._tensor.arrays import to_numpy
from pyinterp.cli._compare import compare, exit_code
from pyinterp.cli._inputs import read_inputs
from pyinterp.cli._shared import add_tenant_option, parse_tenants


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        type=Path,
        metavar="MODEL",
        help="a .py file with load() and forward(weights, **inputs), or an exported .pt2 file",
    )
    add_tenant_option(parser, required=True)
    parser.add_argument(
        "--input", type=Path, required=True, metavar="FILE", help="npz, safetensors or JSON"
    )
    parser.add_argument("--output", type=Path, metavar="DIR", help="write DIR/NAME.npz per tenant")


def main(args: argparse.Namespace) -> int:
    tenants = parse_tenants(args.tenant)
    # Find a mistyped path before a load() that may take minutes.
    for path in filter(None, (args.input, *tenants.values())):
        path.stat()
    model = load_model(args.model)
    inputs = read_inputs(args.input, model)
    if args.output:
        args.output.mkdir(parents=True, exist_ok=True)
    outcomes = compare(model, inputs, tenants)
    if args.output:
        for name, outcome in outcomes.items():
            if not outcome.error:
                _write_npz(args.output / f"{name}.npz", outcome.outputs)
    return exit_code(outcomes)


def _write_npz(path: Path, tensors: Mapping[str, Tensor]) -> None:
    # np.savez takes names as keywords, so it would lose an output named "allow_pickle" or "file".
    with zipfile.ZipFile(path, "w") as archive:
        for name, tensor in tensors.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, to_numpy(tensor))
