"""Run a small seeded transformer in four tenants, with nothing to download."""

import argparse
from contextlib import ExitStack

import pyinterp
from pyinterp import demo
from pyinterp._tenants.model import load_model
from pyinterp.cli._layers import measure, print_layers
from pyinterp.cli._run_report import Comparison, report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The demo has none."""


def main(args: argparse.Namespace) -> int:
    print("One copy of a small transformer, run by four interpreters at the same time.\n")
    inputs = {"input_ids": pyinterp.tensor([list(b"Every tenant has its own operators.")])}
    with ExitStack() as stack:
        comparison = Comparison(load_model(demo.MODEL), inputs, stack)
        comparison.run({name: {"file": file} for name, file in demo.TENANTS.items()})
        report(comparison)
        print("\nWhere their values leave those of the model with no overrides (--layers):")
        print_layers(measure(comparison))
    print(f"\nThe model and the tenants' files are in {demo.MODEL.parent}")
    return comparison.exit_code()
