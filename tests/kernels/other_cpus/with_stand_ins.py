"""Runs the tests of products on the loops in a library that `make test-wide` has built."""

import ctypes
import sys

import pytest

import pyinterp
from pyinterp.recipes import precision

TESTS = ["tests/kernels/test_precision.py", "tests/kernels/test_nn_loops.py"]

if __name__ == "__main__":
    ctypes.CDLL(sys.argv[1])
    # Only the dot-product form rounds activations to bfloat16, so this shows that it is in use.
    with precision("bf16"):
        sums = pyinterp.full((1, 64), 1.001) @ pyinterp.ones(64, 64).freeze()
    assert sums[0, 0].item() == 64
    sys.exit(pytest.main(["-q", "-k", "not narrower", *TESTS]))
