"""Writes small .pt2 archives in PyTorch's format, so that the loader is tested without PyTorch."""

import json
import zipfile
from contextlib import contextmanager

import numpy as np

import pyinterp

CODES = {"uint8": 1, "int64": 5, "float32": 7, "float64": 8, "bool": 12}
LEAF = {"type": None, "context": None, "children_spec": []}
MODEL = "models/model.json"
WEIGHTS = "data/weights/model_weights_config.json"


class Ref(str):
    """The name of a tensor."""


class Size(str):
    """The name of a symbolic integer."""


def randn(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, dtype=np.float32)


def encode(value):
    match value:
        case Ref():
            return {"as_tensor": {"name": value}}
        case Size():
            return {"as_sym_int": {"as_name": value}}
        case None:
            return {"as_none": True}
        case dict():
            return value
        case [Ref(), *_]:
            return {"as_tensors": [{"name": item} for item in value]}
        case list():
            kinds = {Size: "as_name", int: "as_int"}
            return {"as_sym_ints": [{kinds[type(item)]: item} for item in value]}
    kinds = {bool: "as_bool", int: "as_int", float: "as_float", str: "as_string"}
    return {kinds[type(value)]: value}


def size(value):
    if isinstance(value, int):
        return {"as_int": value}
    text = value if "(" in value else f"Symbol('{value}', positive=True, integer=True)"
    return {"as_expr": {"expr_str": text, "hint": {"as_int": 4}}}


def meta(shape, dtype="float32"):
    known = [n if isinstance(n, int) else 4 for n in shape]
    return {
        "dtype": CODES[dtype],
        "sizes": [size(n) for n in shape],
        "strides": [size(int(np.prod(known[i + 1 :]))) for i in range(len(shape))],
        "storage_offset": size(0),
        "layout": 7,
    }


def tree(kind, children, context=None):
    return {"type": f"builtins.{kind}", "context": json.dumps(context), "children_spec": children}


class Graph:
    """Call `input`, `weight` and `call`, then `save` or `load`."""

    def __init__(self):
        self.inputs, self.specs, self.nodes, self.names = [], [], [], []
        self.values, self.ranges, self.guards = {}, {}, []
        self.config, self.data = {}, {}
        self.stack, self.module_calls = ["L__self__,,tests.Model"], 0

    @contextmanager
    def module(self, path, kind="Module"):
        """The calls inside the block are one call of the module with this full path."""
        self.module_calls += 1
        self.stack.append(f"L__self__{path}@{self.module_calls},{path},tests.{kind}")
        yield
        self.stack.pop()

    def input(self, name, *shape, dtype="float32"):
        self.values[name] = meta(shape, dtype)
        self.inputs.append(encode(Ref(name)))
        self.specs.append({"user_input": {"arg": encode(Ref(name))}})
        self.names.append(name)
        for symbol in shape:
            if isinstance(symbol, str):
                self.ranges.setdefault(symbol, {"min_val": 2, "max_val": None})
        return Ref(name)

    def weight(self, name, array, tied_to=None):
        entry = self.config[tied_to]["path_name"] if tied_to else f"weight_{len(self.data)}"
        self.data[f"data/weights/{entry}"] = array.tobytes()
        self.values[f"p_{name}"] = meta(array.shape, array.dtype.name)
        self.config[name] = {
            "path_name": entry,
            "use_pickle": False,
            "tensor_meta": self.values[f"p_{name}"],
        }
        self.inputs.append(encode(Ref(f"p_{name}")))
        self.specs.append({"parameter": {"arg": {"name": f"p_{name}"}, "parameter_name": name}})
        return Ref(f"p_{name}")

    def buffer(self, name, array):
        reference = self.weight(name, array)
        self.specs[-1] = {"buffer": {"arg": {"name": reference}, "buffer_name": name}}
        return reference

    def call(self, target, *args, returns=Ref, count=1, **kwargs):
        """`target` is "add.Tensor", "relu", or a whole one such as "_operator.mul"."""
        if not target.startswith(("torch.", "_operator.")):
            target = f"torch.ops.aten.{target}" + ("" if "." in target else ".default")
        results = [returns(f"v{len(self.nodes)}_{i}") for i in range(count)]
        self.values |= {name: meta([]) for name in results if returns is Ref}
        inputs = [{"name": "", "arg": encode(arg), "kind": 1} for arg in args]
        inputs += [{"name": key, "arg": encode(arg), "kind": 2} for key, arg in kwargs.items()]
        outputs = [encode(name) for name in results]
        node = {"target": target, "inputs": inputs, "outputs": outputs}
        self.nodes.append(node | {"metadata": {"nn_module_stack": ";".join(self.stack)}})
        return results[0] if count == 1 else results

    def graph(self, *outputs):
        return {
            "inputs": self.inputs,
            "outputs": [encode(output) for output in outputs],
            "nodes": self.nodes,
            "tensor_values": self.values,
            "sym_int_values": {name: size("n") for name in outputs if isinstance(name, Size)},
            "sym_bool_values": {},
            "sym_float_values": {},
        }

    def entries(self, *outputs, **named):
        """The archive's entries by name. JSON ones are still dicts, for a test to edit."""
        leaves = [LEAF] * (len(outputs) + len(named))
        returned = tree("dict", leaves, list(named)) if named else tree("tuple", leaves)
        outputs = (*outputs, *named.values())
        taken = tree("tuple", [tree("tuple", [LEAF] * len(self.names)), tree("dict", [], [])])
        call = {
            "in_spec": json.dumps([1, taken]),
            "out_spec": json.dumps([1, returned]),
            "forward_arg_names": self.names,
        }
        module = {
            "graph": self.graph(*outputs),
            "signature": {
                "input_specs": self.specs,
                "output_specs": [{"user_output": {"arg": encode(output)}} for output in outputs],
            },
            "module_call_graph": [{"fqn": "", "signature": call}],
        }
        model = {
            "graph_module": module,
            "range_constraints": self.ranges,
            "schema_version": {"major": 8, "minor": 20},
            "torch_version": "2.13.0",
            "guards_code": self.guards,
        }
        return self.data | {
            MODEL: model,
            WEIGHTS: {"config": self.config},
            "data/constants/model_constants_config.json": {"config": {}},
            "byteorder": b"little",
        }

    def save(self, folder, *outputs, **named):
        return write(folder / "model.pt2", self.entries(*outputs, **named))

    def load(self, folder, *outputs, **named):
        return pyinterp.load_program(self.save(folder, *outputs, **named))


def write(path, entries, root="model/", compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as file:
        for name, content in entries.items():
            file.writestr(root + name, content if type(content) is bytes else json.dumps(content))
    return path


def mlp():
    """relu(x @ w.T + b) for any number of rows, and the same in NumPy."""
    graph, w, b = Graph(), randn(5, 3), randn(5)
    linear = graph.call(
        "linear", graph.input("x", "n", 3), graph.weight("w", w), graph.weight("b", b)
    )
    return graph, graph.call("relu", linear), lambda x: np.maximum(x @ w.T + b, 0)


def close(actual, expected, tolerance=1e-5):
    """Within `tolerance` of the largest expected value."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    largest = np.nanmax(np.abs(expected))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest)
