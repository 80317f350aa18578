"""The values of one exported graph or subgraph, and the nodes that it adds to a description."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .arguments import Name, argument, operator_name
from .description import Names, map_leaves
from .module_calls import ModuleCalls
from .symbolic import example, function_named

if TYPE_CHECKING:
    from .description import Node
    from .module_calls import Stack

MAX_NODES = 200_000
MAX_DEPTH = 32


class Whole:
    """What all the scopes of a program share."""

    def __init__(self) -> None:
        self.names = Names()
        self.modules = ModuleCalls()
        self.passed_through: set[bytes] = set()  # See pass_through.py for these two.
        self.dropout_copies = False
        self.node_count = 0


class Scope:
    def __init__(self, graph: Any, outer: Scope | None = None, *, is_body: bool = False) -> None:
        """The body of control flow has its own nodes. Any other subgraph adds to those outside."""
        self.graph = graph
        self.values: dict[str, Any] = {}
        self.whole: Whole = outer.whole if outer else Whole()
        self.nodes: list[Node] = outer.nodes if outer and not is_body else []
        self.autocast: Any = outer.autocast if outer else None
        self.stack: Stack = outer.stack if outer else ()  # around the node that is being read
        self.in_body: bool = is_body or (outer is not None and outer.in_body)
        self._depth: int = outer._depth + 1 if outer else 0

        self.whole.node_count += len(graph["nodes"])
        if self.whole.node_count > MAX_NODES:
            raise ValueError(f"the graph has more than {MAX_NODES} nodes")
        if self._depth > MAX_DEPTH:
            raise ValueError(f"subgraphs are nested more than {MAX_DEPTH} deep")

    def define(self, name: str) -> bytes:
        self.values[name] = reference = self.whole.names.new(name)
        return reference

    def define_all(self, names: Any) -> Any:
        return map_leaves(lambda leaf: self.define(leaf) if isinstance(leaf, Name) else None, names)

    def read(self, union: Any) -> Any:
        return map_leaves(self._look_up, argument(union))

    def emit(self, target: str, args: list[Any], kwargs: dict[str, Any], results: Any) -> Node:
        node: Node = {
            "target": target,
            "args": args,
            "kwargs": kwargs,
            "results": results,
            "autocast": self.autocast,
            "module": self.whole.modules.index(self.stack),
        }
        self.nodes.append(node)
        return node

    def compute(self, target: str, *args: Any, **kwargs: Any) -> bytes:
        """Adds a node that the file does not have, and gives its result."""
        result = self.whole.names.new(target.partition("::")[2].partition(".")[0])
        self.emit(target, list(args), kwargs, result)
        return result

    def call(self, target: str, args: list[Any], kwargs: dict[str, Any], outputs: Any) -> None:
        """Adds a call as the file spells it."""
        results = self.define_all(outputs)
        results = tuple(results) if len(results) > 1 else next(iter(results), None)
        if target.startswith("torch.ops."):
            self.emit(operator_name(target), args, kwargs, results)
        else:
            self.emit(function_named(target), [*args, *kwargs.values()], {}, results)

    def as_exported(self, value: bytes, name: str) -> bytes:
        """as_strided counts on its argument's layout, which an override may have changed."""
        meta = self.graph["tensor_values"][name]
        expected = 1
        for size, stride in reversed(list(zip(meta["sizes"], meta["strides"], strict=True))):
            if example(size) is None or (example(size) != 1 and example(stride) != expected):
                return value
            expected *= example(size)
        return self.compute("aten::contiguous", value)

    def _look_up(self, leaf: Any) -> Any:
        if not isinstance(leaf, Name):
            return leaf
        if leaf not in self.values:
            raise ValueError(f"the value '{leaf}' is used before it is defined")
        return self.values[leaf]
