"""The plain data from which C++ builds a Program, and which the Program gives back.

In arguments and results, `bytes` name a value of the graph and b"@name" a weight. Lists, tuples
and dicts nest, and anything else is a literal. A condition is such a name, a number, or a tuple of
a function in csrc/graph/arithmetic.cpp and its arguments.
"""

from keyword import iskeyword

MAX_NESTING = 32

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any, TypedDict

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
