"""The plain data from which C++ builds a Program, and which the Program gives back.

In arguments and results, `bytes` name a value of the graph and b"@name" a weight. Lists, tuples
and dicts nest, and anything else is a literal. A condition is such a name, a number, or a tuple of
a function in csrc/graph/arithmetic.cpp and its arguments.

A weight that a node writes to is state: each instance of the program has its own copy. C++ finds
the writes of the operators that are defined when the program is built, and `state` names any more.

A node of control flow has `bodies`, and its `results` are a list:

    target        args                      bodies: what each takes -> gives
    "cond"        [predicate, operands]     true, false: operands -> results
    "while_loop"  [carried, extra]          test: carried + extra -> [flag]; step: same -> carried
    "scan"        [carried, xs, extra]      carried + a row of each x + extra -> carried + ys
    "map"         [xs, extra]               a row of each x + extra -> ys

The results of the last two have each y stacked. A body sees its own parameters and the weights,
and no other value from outside. It should name a weight as b"@name" and not take it as an operand,
or the weight counts as an input of the module that reads it.
"""

from __future__ import annotations

from keyword import iskeyword

MAX_NESTING = 32

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any, NotRequired, TypedDict

    from pyinterp import Tensor, dtype

    class Port(TypedDict):
        """An input or an output."""

        name: str
        value: Any
        dtype: dtype | None  # None for anything but a tensor
        shape: list[int | str]
        example: Any  # the shape, or the number, that the graph was recorded with

    class Node(TypedDict):
        target: str  # "aten::add.Tensor", or a function of numbers such as "operator.mul"
        args: list[Any]
        kwargs: dict[str, Any]
        results: Any
        autocast: dtype | bool | None  # False turns it off, and None leaves it as the caller has it
        module: NotRequired[int | None]  # the innermost one, as an index into `modules`
        bodies: NotRequired[list[Body]]
        takes_last_row: NotRequired[bool]  # See decoder.py.
        must_pass_through: NotRequired[bool]  # See pass_through.py.

    class Body(TypedDict):
        """A subgraph. A node in it with no module is in that of the node that owns the body."""

        parameters: list[bytes]
        nodes: list[Node]
        result: list[Any]

    class ModuleCall(TypedDict):
        """One call of a module. A module that is called twice has two, with the same path."""

        path: str  # in full, such as "layers.0.mlp", and "" for the model itself
        type: str  # its class, perhaps qualified
        parent: int | None  # an earlier index into `modules`
        obstacle: NotRequired[str]  # why no override may replace it

    class Check(TypedDict):
        condition: Any
        message: str

    class Description(TypedDict):
        parameters: dict[str, Any]
        inputs: list[Port]
        checks: list[Check]
        weights: dict[str, Tensor]
        nodes: list[Node]
        result: Any
        outputs: list[Port]
        modules: NotRequired[list[ModuleCall]]
        state: NotRequired[list[str]]  # names of weights
        checkpoint_names: NotRequired[dict[str, str]]  # See folder.CHECKPOINT_NAMES.


class Names:
    """Hands out a different Python identifier for each value of a graph."""

    def __init__(self) -> None:
        self._counts = dict.fromkeys(["ops", "weights", "operator", "math", "pyinterp"], 0)
        self._counts |= dict.fromkeys(["min", "max", "abs", "float", "round"], 0)

    def new(self, wanted: str) -> bytes:
        stem = name = wanted if wanted.isidentifier() and not iskeyword(wanted) else "value"
        while name in self._counts:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._counts[name] = 0
        return name.encode()


def all_nodes(nodes: list[Node]) -> Iterator[Node]:
    """These nodes, and those of their bodies."""
    for node in nodes:
        yield node
        for body in node.get("bodies", []):
            yield from all_nodes(body["nodes"])


def weight_reference(name: str) -> bytes:
    return b"@" + name.encode()


def leaves(tree: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each leaf of nested lists, tuples and dicts, with the keys that lead to it."""
    if len(path) > MAX_NESTING:
        raise ValueError(f"containers or expressions are nested more than {MAX_NESTING} deep")
    if isinstance(tree, list | tuple | dict):
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaves(item, (*path, key))
    else:
        yield path, tree


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: map_leaves(function, item) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        items = [map_leaves(function, item) for item in tree]
        return items if isinstance(tree, list) else tuple(items)
    return function(tree)


def input_name(path: tuple[Any, ...]) -> str:
    """`x` for a parameter, and `x[0]['key']` for something inside one."""
    return str(path[0]) + "".join(f"[{key!r}]" for key in path[1:])


def output_name(path: tuple[Any, ...]) -> str:
    """`logits` for an item of a dict, `output_1` for one of a tuple, `output` for a lone one."""
    named = bool(path) and isinstance(path[0], str)
    return "_".join(map(str, path if named else ("output", *path)))


def size_check(port: Port, dim: int, size: Any, text: object) -> Check:
    """Requires a dimension of an input to equal the expression `size`, described by `text`."""
    return {
        "condition": ("operator.eq", ("size", port["value"], dim), size),
        "message": f"dimension {dim} of input '{port['name']}' must be {text}",
    }
