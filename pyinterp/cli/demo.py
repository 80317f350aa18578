"""Run a small seeded transformer in three tenants, with nothing to download."""

import argparse

import pyinterp
from pyinterp import demo
from pyinterp._tenants.model import load_model
from pyinterp.cli._compare import compare, exit_code


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The demo has none."""


def main(args: argparse.Namespace) -> int:
    print("One copy of a small transformer, run by three interpreters at the same time.\n")
    inputs = {"input_ids": pyinterp.tensor([list(b"Every tenant has its own operators.")])}
    outcomes = compare(load_model(demo.MODEL), inputs, demo.TENANTS)
    print(f"\nThe model and the tenants' files are in {demo.MODEL.parent}")
    return exit_code(outcomes)
