"""`x @ W.T` at MiniLM's shapes, beside NumPy's BLAS on one thread."""

from collections.abc import Iterator

import numpy as np

import pyinterp

from .harness import Result, best_of, installed, timer

WEIGHTS = [(384, 384), (1536, 384), (384, 1536)]


def run() -> Iterator[Result]:
    random = np.random.default_rng(0)
    for rows in (16, 128):
        for shape in WEIGHTS:
            x = random.standard_normal((rows, shape[1]), np.float32)
            w = random.standard_normal(shape, np.float32)
            operands: dict[str, tuple[object, object]] = {
                "numpy": (x, w),
                "writable": (pyinterp.tensor(x), pyinterp.tensor(w)),
                "frozen": (pyinterp.tensor(x), pyinterp.tensor(w).freeze()),
            }
            if installed("torch"):
                import torch

                operands["torch"] = (torch.tensor(x), torch.tensor(w))
            cost = best_of({name: timer("x @ W.T", x=a, W=b) for name, (a, b) in operands.items()})
            for kind in ("frozen", "writable"):
                yield Result(
                    f"x @ W.T, {rows} rows, {kind} W of {shape[0]} x {shape[1]}",
                    cost[kind] / cost["numpy"],
                    "x NumPy",
                    at_most=1.1,
                    pytorch=cost["torch"] / cost["numpy"] if "torch" in cost else None,
                    note=f"{2e-9 * rows * w.size / cost[kind]:.0f} GFLOP/s",
                )
