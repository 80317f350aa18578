"""Turns an exported graph's nodes into a flat list of calls."""

from typing import TYPE_CHECKING, Any

from . import literals
from .description import Names, leaves, map_leaves
from .symbolic import example, function_named

if TYPE_CHECKING:
    from .description import Node

MAX_NODES = 200_000
MAX_WRAPPERS = 32
POSITIONAL = 1
CONTROL_FLOW = {"cond", "while_loop", "map_impl", "scan", "associative_scan"}
# A tensor's shape never changes here. Later nodes read the result, so a view does the same job.
IN_PLACE_VIEWS = {
    f"aten::{name}_" for name in "as_strided detach squeeze swapaxes swapdims t unsqueeze".split()
}
LITERALS: dict[str, Any] = {
    "as_none": lambda _: None,
    "as_int": int,
    "as_float": float,
    "as_bool": bool,
    "as_string": str,
    "as_operator": str,
    "as_ints": lambda items: [int(item) for item in items],
    "as_floats": lambda items: [float(item) for item in items],
    "as_bools": lambda items: [bool(item) for item in items],
    "as_strings": lambda items: [str(item) for item in items],
    "as_int_lists": lambda rows: [[int(item) for item in row] for row in rows],
    "as_float_lists": lambda rows: [[float(item) for item in row] for row in rows],
    "as_scalar_type": literals.dtype,
    "as_layout": literals.layout,
    "as_memory_format": literals.memory_format,
    "as_device": literals.device,
    "as_graph": lambda record: Subgraph(record["graph"]),
}


class Subgraph:
    def __init__(self, graph: Any) -> None:
        self.graph = graph


class Name(str):
    """A value's name in the file, as opposed to a string argument."""


def argument(union: Any) -> Any:
    kind, content = literals.only_item(union)
    if kind in LITERALS:
        return LITERALS[kind](content)
    if kind == "as_name":
        return Name(content)
    if kind == "as_tensor":
        return Name(content["name"])
    if kind == "as_tensors":
        return [Name(item["name"]) for item in content]
    if kind in ("as_sym_int", "as_sym_bool", "as_sym_float", "as_optional_tensor"):
        return argument(content)
    if kind in ("as_sym_ints", "as_sym_bools", "as_sym_floats", "as_optional_tensors"):
        return [argument(item) for item in content]
    raise NotImplementedError(f"arguments of the kind '{kind}' are not supported")


def operator_name(target: str) -> str:
    """From "torch.ops.aten.add.Tensor" to "aten::add.Tensor"."""
    parts = target.removeprefix("torch.ops.").split(".")
    if len(parts) != 3 or not all(part.isidentifier() for part in parts):
        raise ValueError(f"{target!r:.200} is not the name of an operator")
    name = f"{parts[0]}::{parts[1]}"
    if name == "aten::transpose_":
        return "aten::transpose.int"
    if name in IN_PLACE_VIEWS:
        name = name.removesuffix("_")
    return name if parts[2] == "default" else f"{name}.{parts[2]}"


class Scope:
    """One graph or subgraph. All scopes of a program add to the same `nodes`."""

    def __init__(
        self, graph: Any, names: Names, nodes: list[Node], autocast: Any = None, depth: int = 0
    ) -> None:
        if depth > MAX_WRAPPERS:
            raise ValueError(f"subgraphs are nested more than {MAX_WRAPPERS} deep")
        if len(nodes) + len(graph["nodes"]) > MAX_NODES:
            raise ValueError(f"the graph has more than {MAX_NODES} nodes")
        self.values: dict[str, Any] = {}
        self._graph, self._names, self._nodes = graph, names, nodes
        self._autocast, self._depth = autocast, depth

    def define(self, name: str) -> bytes:
        self.values[name] = reference = self._names.new(name)
        return reference

    def read(self, union: Any) -> Any:
        return map_leaves(self._look_up, argument(union))

    def emit(self, target: str, args: list[Any], kwargs: dict[str, Any], results: Any) -> None:
        node: Node = {
            "target": target,
            "args": args,
            "kwargs": kwargs,
            "results": results,
            "autocast": self._autocast,
        }
        self._nodes.append(node)

    def translate(self) -> list[Any]:
        """Adds the graph's nodes, and returns its outputs."""
        for node in self._graph["nodes"]:
            args, kwargs = [], {}
            for item in node["inputs"]:
                if item.get("kind") == POSITIONAL or not item["name"]:
                    args.append(self.read(item["arg"]))
                elif item["name"].isidentifier():
                    kwargs[item["name"]] = self.read(item["arg"])
                else:
                    raise ValueError(f"{item['name']!r:.200} is not the name of an argument")
            results = [argument(output) for output in node["outputs"]]
            target = node["target"]
            if target.startswith("torch.ops.higher_order."):
                self._inline(target.rpartition(".")[2], args, kwargs, results)
                continue
            if target == "torch.ops.aten.as_strided.default":
                args[0] = self._as_exported(args[0], argument(node["inputs"][0]["arg"]))
            self._call(target, args, kwargs, results)
        return [self.read(output) for output in self._graph["outputs"]]

    def _look_up(self, leaf: Any) -> Any:
        if not isinstance(leaf, Name):
            return leaf
        if leaf not in self.values:
            raise ValueError(f"the value '{leaf}' is used before it is defined")
        return self.values[leaf]

    def _call(self, target: str, args: list[Any], kwargs: dict[str, Any], outputs: Any) -> None:
        results = map_leaves(lambda x: self.define(x) if isinstance(x, Name) else None, outputs)
        results = tuple(results) if len(results) > 1 else next(iter(results), None)
        if target.startswith("torch.ops."):
            self.emit(operator_name(target), args, kwargs, results)
        else:
            self.emit(function_named(target), [*args, *kwargs.values()], {}, results)

    def _as_exported(self, value: bytes, name: str) -> bytes:
        """as_strided counts on its argument's layout, which an override may have changed."""
        meta = self._graph["tensor_values"][name]
        expected = 1
        for size, stride in reversed(list(zip(meta["sizes"], meta["strides"], strict=True))):
            if example(size) is None or (example(size) != 1 and example(stride) != expected):
                return value
            expected *= example(size)
        contiguous = self._names.new("contiguous")
        self.emit("aten::contiguous", [value], {}, contiguous)
        return contiguous

    def _inline(self, name: str, args: list[Any], kwargs: dict[str, Any], results: Any) -> None:
        autocast = self._autocast
        if name == "with_effects":  # Its token only keeps calls in order, as they already are.
            self.values[results[0]] = None
            return self._call(args[1], args[2:], kwargs, results[1:])
        if name == "wrap_with_set_grad_enabled":
            _, body, *operands = args
        elif name == "wrap_with_autocast":
            device, dtype, enabled, _, body, *operands = args
            if device == "cpu":
                autocast = enabled and (dtype or literals.dtype(literals.BFLOAT16))
        elif name.startswith("auto_functionalized"):
            raise NotImplementedError(
                f"run_decompositions() wrapped {args[0]}, which writes to an argument, in {name}; "
                "save the program as exported instead"
            )
        else:
            kind = "control flow" if name in CONTROL_FLOW else "this higher-order operator"
            raise NotImplementedError(f"the graph calls {name}, and {kind} is not supported")
        inner = Scope(body.graph, self._names, self._nodes, autocast, self._depth + 1)
        for parameter, operand in zip(body.graph["inputs"], operands, strict=True):
            inner.values[argument(parameter)] = operand
        # A wrapper that returns nothing is recorded with one empty result.
        for (_, result), (_, value) in zip(
            leaves(results), leaves(inner.translate()), strict=False
        ):
            self.values[result] = value
