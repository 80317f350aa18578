"""Our matmuls beside oneDNN's, as PyTorch carries it, with weights that each has packed before.

It also counts the rows whose bits change with their batch, which law 6 forbids.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import pyinterp
import pyinterp.nn.functional as F
from benchmarks.harness import CannotRunError, Result, best_of, installed, timer
from pyinterp.recipes import precision

type Array = NDArray[np.float32]
type Linear = Callable[[Array], Callable[[], Any]]
"""Takes an input, and gives the call to time."""

K, N, WEIGHTS = 576, 1536, 24  # SmolLM2's shape, and enough of them to pass any cache in float32.


def run() -> Iterator[Result]:
    if not installed("torch"):
        raise CannotRunError("oneDNN comes with torch")
    import torch

    torch.set_num_threads(1)
    random = np.random.default_rng(0)
    weights = [random.standard_normal((N, K), np.float32) for _ in range(WEIGHTS)]
    x = random.standard_normal((128, K), np.float32)
    ours = [pyinterp.tensor(weight).freeze() for weight in weights]
    for kind, prepare in (("float32", _float32), ("int8", _int8)):
        theirs = [prepare(weight) for weight in weights]
        group = precision(kind) if kind == "int8" else None
        for rows in (1, 8, 128):
            tensor, calls = pyinterp.tensor(x[:rows]), [linear(x[:rows]) for linear in theirs]
            best = best_of(
                {
                    "ours": timer(
                        "for w in ours: linear(x, w)", ours=ours, x=tensor, linear=F.linear
                    ),
                    "theirs": timer("for call in calls: call()", calls=calls),
                },
                rounds=7,
            )
            yield Result(
                f"{kind} product of {rows} rows", best["ours"] / best["theirs"], "x oneDNN"
            )
        if group:
            group.remove()

        alone = np.concatenate([theirs[0](x[i : i + 1])().numpy() for i in range(16)])
        changed = int((theirs[0](x[:16])().numpy() != alone).any(1).sum())
        yield Result(f"oneDNN's {kind} rows whose bits change when 16 are stacked", changed, "rows")
        exact = x[:16] @ weights[0].T
        error = np.linalg.norm(alone - exact) / np.linalg.norm(exact)
        yield Result(f"oneDNN's {kind} error", float(error), "of the result")
    with precision("int8"):
        error = np.linalg.norm(np.asarray(F.linear(pyinterp.tensor(x[:16]), ours[0])) - exact)
    yield Result("Our int8 error", float(error / np.linalg.norm(exact)), "of the result")


def _float32(weight: Array) -> Linear:
    import torch

    packed = torch.ops.mkldnn._reorder_linear_weight(torch.from_numpy(weight), 128)

    def linear(x: Array) -> Callable[[], Any]:
        rows = torch.from_numpy(x)
        return lambda: torch.ops.mkldnn._linear_pointwise(rows, packed, None, "none", [], "")

    return linear


def _int8(weight: Array) -> Linear:
    """The input is quantised beforehand with a fixed scale, which costs oneDNN nothing here."""
    import torch

    scales = torch.from_numpy(np.abs(weight).max(1) / 127)
    integers = (torch.from_numpy(weight) / scales[:, None]).round().to(torch.int8)
    packed = torch.ops.onednn.qlinear_prepack(integers, [128, K])
    operands = (packed, scales, torch.zeros(N, dtype=torch.int64), None, 1.0, 0, torch.float32)
    step = 4 / 127

    def linear(x: Array) -> Callable[[], Any]:
        rows = (torch.from_numpy(x) / step + 128).round().clamp(0, 255).to(torch.uint8)
        return lambda: torch.ops.onednn.qlinear_pointwise(
            rows, step, 128, *operands, "none", [], ""
        )

    return linear
