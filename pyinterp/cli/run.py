"""Run a model in several tenants at once, and compare each with the base result."""

import argparse
import zipfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from pyinterp import Tensor
from pyinterp._tenants import reports
from pyinterp._tenants.model import load_model
from pyinterp._tensor.arrays import to_numpy
from pyinterp.cli._inputs import read_inputs
from pyinterp.cli._layers import check_plot, measure, plot_layers, print_layers
from pyinterp.cli._run_report import Comparison, report
from pyinterp.cli._shared import (
    add_host_torch_option,
    add_tenant_option,
    host_torch,
    tenant_keywords,
    warn,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a .py file with load() and forward(weights, **inputs), an exported .pt2 file, a "
        "model's folder, or its name on Hugging Face",
    )
    add_tenant_option(parser, required=True)
    parser.add_argument(
        "--input", type=Path, required=True, metavar="FILE", help="npz, safetensors or JSON"
    )
    parser.add_argument("--output", type=Path, metavar="DIR", help="write DIR/NAME.npz per tenant")
    parser.add_argument(
        "--layers",
        action="store_true",
        help="show where each tenant's values leave the base's, how far, and the first NaN",
    )
    parser.add_argument(
        "--plot", type=Path, metavar="FILE", help="draw that, as PNG, SVG or PDF (needs matplotlib)"
    )
    parser.add_argument(
        "--profile", action="store_true", help="show each tenant's time by operator and by module"
    )
    add_host_torch_option(parser)


def main(args: argparse.Namespace) -> int:
    tenants = tenant_keywords(args)
    # Find a mistyped path before a load() that may take minutes.
    for path in (args.input, *(each["file"] for each in tenants.values() if "file" in each)):
        path.stat()
    if args.plot:
        check_plot(args.plot)
    if args.host_torch:
        host_torch()
    model = load_model(args.model)
    inputs = read_inputs(args.input, model)
    if args.output:
        args.output.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        comparison = Comparison(model, inputs, stack)
        comparison.run(tenants)
        report(comparison)
        finished = {name: each for name, each in comparison.outcomes.items() if not each.error}
        if args.output:
            for name, outcome in finished.items():
                _write_npz(args.output / f"{name}.npz", outcome.outputs)
        if args.layers or args.plot:
            _report_layers(comparison, args.plot)
        if args.profile:
            for name, outcome in finished.items():
                if table := comparison.run_again(outcome, reports.profile, "--profile"):
                    print(f"\n{name}: profile\n{table}")
    return comparison.exit_code()


def _report_layers(comparison: Comparison, plot: Path | None) -> None:
    if comparison.base.error:
        warn("there is no layer report, since there is no base result to compare with")
        return
    layers = measure(comparison)
    print_layers(layers)
    if plot and layers:
        plot_layers(layers, plot)


def _write_npz(path: Path, tensors: Mapping[str, Tensor]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)  # A tenant's name may have slashes.
    # np.savez takes names as keywords, so it would lose an output named "allow_pickle" or "file".
    with zipfile.ZipFile(path, "w") as archive:
        for name, tensor in tensors.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, to_numpy(tensor))
