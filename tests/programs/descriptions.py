"""Builds programs straight from descriptions, to test the graph apart from the loader."""

import itertools
from contextlib import contextmanager

import pyinterp
from pyinterp import _C

from .archives import randn


class Builder:
    """Call `input`, `weight`, `call` and `module`, then `build`."""

    def __init__(self):
        self.inputs, self.nodes, self.modules, self.weights = [], [], [], {}
        self._module = None
        self._numbers = itertools.count()

    def input(self, name, rank, dtype=pyinterp.float32):
        shape = [f"{name}_{dim}" for dim in range(rank)]
        port = {"name": name, "value": name.encode(), "dtype": dtype, "shape": shape}
        self.inputs.append(port | {"example": None})
        return port["value"]

    def weight(self, name, values):
        is_tensor = isinstance(values, pyinterp.Tensor)
        self.weights[name] = values if is_tensor else pyinterp.tensor(values)
        return f"@{name}".encode()

    def call(self, target, *args, count=None, bodies=None, **kwargs):
        """With `count` it gives a list of results, and with a count of 0 the node has none."""
        is_operator = bodies is None and not target.startswith("operator.") and "::" not in target
        results = self._name() if count is None else [self._name() for _ in range(count)] or None
        node = {
            "target": f"aten::{target}" if is_operator else target,
            "args": list(args),
            "kwargs": kwargs,
            "results": results,
            "autocast": None,
            "module": self._module,
        }
        self.nodes.append(node if bodies is None else node | {"bodies": bodies})
        return results

    def body(self, function):
        """The subgraph of what `function` calls on its parameters. It returns a list."""
        parameters = [self._name() for _ in range(function.__code__.co_argcount)]
        outer, self.nodes = self.nodes, []
        result = function(*parameters)
        nodes, self.nodes = self.nodes, outer
        return {"parameters": parameters, "nodes": nodes, "result": result}

    @contextmanager
    def module(self, path, type="Module", again=None):
        """Yields the call's index, with which `again` goes back into the same call."""
        if again is None:
            self.modules.append({"path": path, "type": type, "parent": self._module})
        outer, self._module = self._module, len(self.modules) - 1 if again is None else again
        yield self._module
        self._module = outer

    def build(self, result, **fields):
        description = {
            "parameters": {port["name"]: port["value"] for port in self.inputs},
            "inputs": self.inputs,
            "checks": [],
            "weights": self.weights,
            "nodes": self.nodes,
            "result": result,
            "outputs": [],
            "modules": self.modules,
        }
        return _C.build_program(description | fields)

    def _name(self):
        return f"v{next(self._numbers)}".encode()


def layered(layers=3, width=32, decomposed=False, stateful=False):
    """Each layer is x + down(relu(up(x))). With state, `total` sums the results' rows."""
    b = Builder()

    def linear(path, x, seed):
        with b.module(path, "Linear"):
            weight = b.weight(f"{path}.weight", randn(width, width, seed=seed) / width)
            bias = b.weight(f"{path}.bias", randn(width, seed=seed))
            if decomposed:
                return b.call("addmm", bias, x, b.call("permute", weight, [1, 0]))
            return b.call("linear", x, weight, bias)

    x = b.input("x", 2)
    with b.module("", "Model"):
        for i in range(layers):
            with b.module(f"layers.{i}", "Layer"):
                up = linear(f"layers.{i}.up", x, 2 * i)
                with b.module(f"layers.{i}.act", "ReLU"):
                    active = b.call("relu", up)
                x = b.call("add.Tensor", linear(f"layers.{i}.down", active, 2 * i + 1), x)
        if stateful:
            total = b.weight("total", pyinterp.zeros(width))
            x = b.call(
                "add.Tensor", x, b.call("add_.Tensor", total, b.call("sum.dim_IntList", x, [0]))
            )
    output = {"name": "output", "value": x, "dtype": pyinterp.float32, "shape": ["x_0", width]}
    return b.build(x, outputs=[output | {"example": None}])


def by_hand(program, x, change=lambda path, value: value):
    """What `layered` computes, where `change` may replace the output of each module."""
    weights = {name: tensor.numpy() for name, tensor in program.weights.items()}

    def linear(path, x):
        return change(path, x @ weights[f"{path}.weight"].T + weights[f"{path}.bias"])

    for i in range(len(weights) // 4):
        active = change(f"layers.{i}.act", linear(f"layers.{i}.up", x).clip(min=0))
        x = change(f"layers.{i}", linear(f"layers.{i}.down", active) + x)
    return x


def fused_nodes(function, *args):
    """How many nodes fusions replaced in this call, and its result."""
    before = _C.fused_nodes()
    result = function(*args)
    return _C.fused_nodes() - before, result
