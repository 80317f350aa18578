"""Nodes that return the very tensor that they are given, such as dropout in eval mode.

Export takes every later use of that tensor for a use of the node's result. So `drop(x) + x` and
`y = drop(x); y + y` are one graph, and a module that gets a tensor from outside and passes it
through such a node is one of two kinds:

- It computes with the result, as an RMSNorm does with its cast to float32. Readers outside it, such
  as the residual, get the input again. Otherwise the module would seem to have a second output.
- It does not, so the result is what it returns. A single reader reads that. Of several, any may
  mean the input, and an override would change what they get. So the module has an obstacle,
  and the node raises if a hook or an override changes its result.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .arguments import argument, operator_stem
from .description import leaves, map_leaves

if TYPE_CHECKING:
    from .description import ModuleCall, Node

    type Around = tuple[int, ...]  # the calls of modules around a node, from the outermost

DROPOUTS = {"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"}
# These return their argument if the result has its dtype, sizes and strides.
CONVERSIONS = {
    *"to type_as flatten atleast_1d atleast_2d atleast_3d broadcast_tensors sum_to_size".split(),
    *"real positive resolve_conj resolve_neg to_dense dequantize".split(),
}
OBSTACLE = (
    "it returns its input unchanged, and the export does not show which of the later readers mean "
    "its result and which its input. Override the module that makes that input, or one that reads "
    "the result"
)


def copies_in_dropout(torch_version: object) -> bool:
    """Before 2.14, export takes the result of aten::dropout for a new tensor."""
    match = re.match(r"2\.(\d{1,3})\.", str(torch_version))
    return match is not None and int(match[1]) < 14


def passed_through(node: Any, metas: Any, dropout_copies: bool) -> list[str]:
    """The names of those results of a node in the file that are its first argument, or in it."""
    name = operator_stem(node["target"])
    if name.removesuffix("_") in DROPOUTS:
        _, probability, training = (argument(item["arg"]) for item in node["inputs"])
        is_idle = not training or probability == 0
        is_copy = name == "dropout" and dropout_copies
        return [argument(node["outputs"][0])] if is_idle and not is_copy else []
    if name not in CONVERSIONS:
        return []
    if any(item["name"] == "copy" and argument(item["arg"]) for item in node["inputs"]):
        return []
    sources, results = argument(node["inputs"][0]["arg"]), argument(node["outputs"][0])
    return [
        result
        for (_, source), (_, result) in zip(leaves(sources), leaves(results), strict=True)
        if all(metas[source][key] == metas[result][key] for key in ("dtype", "sizes", "strides"))
    ]


@dataclass
class _Alias:
    """A result that is its node's argument. A depth counts modules of `around`."""

    node: Node
    source: bytes
    around: Around
    made_depth: int  # how many also hold the node that computed the tensor
    used_depth: int = 0  # how many also hold a node that computes with this result
    readers: int = 0  # those of its own aliases included


def untangle(
    nodes: list[Node], outputs: list[Any], results: set[bytes], calls: list[ModuleCall]
) -> list[Any]:
    """Applies both rules, to `nodes` and `calls` in place, and gives the graph's new outputs.

    `results` are the values that were passed through.
    """
    arounds: dict[int | None, Around] = {None: ()}
    for index, call in enumerate(calls):
        arounds[index] = (*arounds[call["parent"]], index)
    placed = [(node, arounds[node.get("module")]) for node in nodes]
    aliases = _find_aliases(placed, results)
    if not aliases:
        return outputs
    _count_readers(placed, outputs, aliases)

    for alias in aliases.values():
        if alias.readers > 1:
            _mark_ambiguous(alias, calls)

    for node, around in placed:
        node["args"] = _as_read_from(around, node["args"], aliases)
        node["kwargs"] = _as_read_from(around, node["kwargs"], aliases)
        for result in _names(node["results"]):
            if result in aliases:
                aliases[result].source = _as_read_from(around, aliases[result].source, aliases)
    return list(_as_read_from((), outputs, aliases))


def _mark_ambiguous(alias: _Alias, calls: list[ModuleCall]) -> None:
    returning = alias.around[max(alias.made_depth, alias.used_depth) :]
    # The model's own results have no other meaning.
    obstructed = [calls[index] for index in returning if calls[index]["path"]]
    for call in obstructed:
        call["obstacle"] = OBSTACLE
    name = alias.node["target"].removeprefix("aten::")
    if name in DROPOUTS or (obstructed and not name.endswith("_")):
        alias.node["must_pass_through"] = True


def _find_aliases(placed: list[tuple[Node, Around]], results: set[bytes]) -> dict[bytes, _Alias]:
    aliases = {}
    made_in: dict[bytes, Around] = {}
    for node, around in placed:
        for position, result in enumerate(_names(node["results"])):
            made_in[result] = around
            if result in results:
                source = _names(node["args"][0])[position]
                made_in[result] = made_in.get(source, ())
                aliases[result] = _Alias(node, source, around, _shared(around, made_in[result]))
    return aliases


def _count_readers(
    placed: list[tuple[Node, Around]], outputs: list[Any], aliases: dict[bytes, _Alias]
) -> None:
    def note(value: bytes, around: Around, readers: int) -> None:
        if alias := aliases.get(value):
            alias.readers += readers
            alias.used_depth = max(alias.used_depth, _shared(alias.around, around))

    for value in _names(outputs):
        note(value, (), 1)
    for node, around in reversed(placed):
        if node["target"].startswith(("aten::sym_", "aten::_assert_")):
            continue
        values = _names([node["args"], node["kwargs"]])
        for result in _names(node["results"]):
            if alias := aliases.get(result):
                values.remove(alias.source)
                note(alias.source, around[: alias.used_depth], alias.readers)
        for value in values:
            # Control flow takes a tensor once, however often its bodies read it.
            note(value, around, 2 if "bodies" in node else 1)


def _as_read_from(around: Around, operands: Any, aliases: dict[bytes, _Alias]) -> Any:
    def resolve(value: Any) -> Any:
        while isinstance(value, bytes) and (alias := aliases.get(value)):
            if alias.used_depth <= max(alias.made_depth, _shared(alias.around, around)):
                break
            value = alias.source
        return value

    return map_leaves(resolve, operands)


def _names(operands: Any) -> list[bytes]:
    return [leaf for _, leaf in leaves(operands) if isinstance(leaf, bytes)]


def _shared(first: Around, second: Around) -> int:
    """How many modules are around both."""
    return len(set(first) & set(second))
