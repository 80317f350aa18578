"""Loading a .pt2 file takes time in proportion to its nodes."""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

import pyinterp

from .harness import Result, best_of, elapsed

NODES_IN_A_LAYER = 10
SMALL, LARGE = 2_300, 23_000  # SmolLM2-135M has about as many as the first.


def write_model(folder: Path, nodes: int) -> Path:
    """Layers with nested modules, weights, state, views, a cast and a stretch that fuses."""
    graph = import_module("programs.archives").Graph()
    call = graph.call
    x, positions = graph.input("x", "n", 4), graph.input("positions", "n", dtype="int64")
    for index in range(nodes // NODES_IN_A_LAYER):
        path = f"layers.{index}"
        weight = graph.weight(f"{path}.proj.weight", np.eye(4, dtype=np.float32))
        cache = graph.buffer(f"cache_{index}", np.zeros((8, 4), np.float32))
        with graph.module(path):
            with graph.module(f"{path}.norm"):
                x = call("to.dtype", x, {"as_scalar_type": 7})
                y = call("mul.Tensor", x, call("rsqrt", call("pow.Tensor_Scalar", x, 2)))
            with graph.module(f"{path}.proj"):
                y = call("linear", y, weight)
            y = call("view", call("relu", y), [-1, 4])
            kept = call("index_copy_", cache, 0, positions, y)
            x = call("add.Tensor", x, call("select.int", kept, 0, 0))
    folder.mkdir()
    return Path(graph.save(folder, x))


def run() -> Iterator[Result]:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    with tempfile.TemporaryDirectory() as scratch:
        paths = {nodes: write_model(Path(scratch, str(nodes)), nodes) for nodes in (SMALL, LARGE)}
        loads = {nodes: partial(pyinterp.load_program, path) for nodes, path in paths.items()}
        seconds = best_of({nodes: partial(elapsed, load) for nodes, load in loads.items()}, 5)
    yield Result(f"Load {SMALL:,} nodes", seconds[SMALL] * 1000, "ms")
    yield Result(f"Load {LARGE:,} nodes", seconds[LARGE] * 1000, "ms")
    ratio = seconds[LARGE] / seconds[SMALL]
    yield Result("Load ten times the nodes", ratio, "x the time", at_most=15)
