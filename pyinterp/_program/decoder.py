"""Fits the graph of a causal language model to the engine, as its folder is loaded.

transformers exports a KV cache of fixed length. Its attention reads all positions through a mask,
with the heads repeated, and each layer counts the tokens that it has seen. Afterwards:

- attention gets the filled positions alone, and the heads as they are cached, so that a step costs
  what the filled part does, for a handler too;
- a layer that runs twice in one step writes the same positions twice;
- a run can ask for the logits of every position, to score a text.

A part of the graph that has another form stays as it is, and is only slower.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from .description import leaves

if TYPE_CHECKING:
    from . import Program
    from .description import Description, Node

_ATTENTION = "aten::scaled_dot_product_attention"
# Their results have a row, or a column, for each of their operand's, however many there are.
_OF_ANY_LENGTH = frozenset(
    f"aten::{name}"
    for name in """
    _assert_tensor_metadata _to_copy __and__.Tensor __or__.Tensor add.Tensor alias
    bitwise_and.Tensor bitwise_not clone contiguous detach div.Tensor div.Tensor_mode eq.Tensor
    floor_divide ge.Tensor gelu gt.Tensor layer_norm le.Tensor linear lt.Tensor mul.Tensor
    sub.Tensor tanh to.device to.dtype to.dtype_layout unsqueeze
    """.split()
)


class Decoder(NamedTuple):
    # For each tensor of the KV cache, the dimension of its positions. None if there is other state.
    position_dims: dict[str, int] | None
    bytes_per_token: int
    scores_many: bool  # whether one run can give the logits of all its positions


class DecoderFitter:
    """Call it with the description, and then ask it about the program that was built from that."""

    def __init__(self, max_length: int) -> None:
        self._length = max_length

    def __call__(self, description: Description) -> None:
        graph = _Graph(description, self._length)
        self._counters = graph.stop_counting()
        graph.narrow_attention()
        self._dims, self._scores_many = graph.position_dims(), graph.mark_last_row()

    def decoder(self, program: Program) -> Decoder:
        weights, state = program.weights, program.state_names
        size = sum(math.prod(weights[name].shape) * weights[name].dtype.itemsize for name in state)
        dims = self._dims if set(state) <= self._dims.keys() | self._counters else None
        return Decoder(dims, max(1, size // self._length), self._scores_many)


def _reads(node: Node) -> list[bytes]:
    operands = leaves([node["args"], node["kwargs"]])
    return [leaf for _, leaf in operands if isinstance(leaf, bytes)]


class _Graph:
    def __init__(self, description: Description, max_length: int) -> None:
        self._description, self._length = description, max_length
        self._nodes = description["nodes"]
        self._index()

    def _index(self) -> None:
        self._makers: dict[bytes, Node] = {}
        self._readers: dict[bytes, list[Node]] = {}
        for node in self._nodes:
            if isinstance(node["results"], bytes):
                self._makers[node["results"]] = node
            for name in _reads(node):
                self._readers.setdefault(name, []).append(node)

    def _maker(self, name: object, *targets: str) -> Node | None:
        node = self._makers.get(name) if isinstance(name, bytes) else None
        return node if node and (not targets or node["target"] in targets) else None

    def _edit(self, before: dict[int, list[Node]], removed: list[Node]) -> None:
        """`before` has new nodes, by the id of the node that they go in front of."""
        gone = set(map(id, removed))
        nodes = [new for node in self._nodes for new in (*before.get(id(node), ()), node)]
        self._nodes[:] = [node for node in nodes if id(node) not in gone]
        self._index()

    def stop_counting(self) -> set[str]:
        """Each call sets the counters from `cache_position`, so adding to them is never needed."""
        names, removed = set(), []
        order = {id(node): index for index, node in enumerate(self._nodes)}
        for node in self._nodes:
            first = self._maker(node["args"][1:2] and node["args"][1], "aten::select.int")
            if node["target"] != "aten::copy_" or not first or node["args"][0][:1] != b"@":
                continue
            if first["args"][0] != self._description["parameters"].get("cache_position"):
                continue
            names.add(node["args"][0][1:].decode())
            aliases, readers = [node["args"][0], node["results"]], []
            for alias in aliases:
                for reader in self._readers.get(alias, ()):
                    readers.append(reader)
                    is_alias = reader["target"].startswith(("aten::to.", "aten::add_."))
                    if is_alias and reader["args"][0] == alias:
                        aliases.append(reader["results"])
            last = max(readers, key=lambda reader: order[id(reader)])
            if last["target"] == "aten::add_.Tensor" and last["args"][0] in aliases:
                removed.append(last)
        self._edit({}, removed)
        return names

    def position_dims(self) -> dict[str, int]:
        writes = [node for node in self._nodes if self._is_cache_write(node)]
        return {node["args"][0][1:].decode(): node["args"][1] for node in writes}

    def _is_cache_write(self, node: Node) -> bool:
        if node["target"] != "aten::index_copy_" or node["args"][0][:1] != b"@":
            return False
        cache = self._description["weights"][node["args"][0][1:].decode()]
        return bool(cache.shape[node["args"][1]] == self._length)

    def _cached(self, name: object) -> tuple[bytes, list[Node]] | None:
        """The cache that a key or value is, and the nodes that repeat its heads."""
        repeats = []
        for target in ("aten::reshape", "aten::expand", "aten::unsqueeze"):
            node = self._maker(name, target)
            if node is None or len(self._readers[node["results"]]) > 1:
                break
            repeats.append(node)
            name = node["args"][0]
        if repeats and (len(repeats) < 3 or repeats[2]["args"][1] != 2):
            return None
        write = self._maker(name)
        if write is None or not self._is_cache_write(write) or write["args"][1] != 2:
            return None
        return write["results"], repeats

    def narrow_attention(self) -> None:
        attentions = [node for node in self._nodes if node["target"] == _ATTENTION]
        masks = {node["args"][3] for node in attentions if len(node["args"]) > 3}
        before: dict[int, list[Node]] = {}
        removed: list[Node] = []
        for mask in sorted(name for name in masks if self._maker(name)):
            readers = self._readers[mask]
            if not all(map(self._attends_to_cache, readers)):
                continue
            self._narrow_mask(mask, before)
            for node in readers:
                filled = node["results"] + b"__filled"
                new = before[id(node)] = [_node(node, "aten::sym_size.int", [mask, -1], filled)]
                for position in (1, 2):
                    cached = self._cached(node["args"][position])
                    assert cached is not None
                    name = node["args"][position] = node["results"] + b"__%d" % position
                    new.append(_node(node, "aten::slice.Tensor", [cached[0], 2, 0, filled], name))
                    removed += cached[1]
                    if cached[1]:
                        node["kwargs"]["enable_gqa"] = True
        self._edit(before, removed)

    def _attends_to_cache(self, node: Node) -> bool:
        return node["target"] == _ATTENTION and all(map(self._cached, node["args"][1:3]))

    def _narrow_mask(self, mask: bytes, before: dict[int, list[Node]]) -> None:
        """Make it for the filled positions alone if we know how it is made, and else cut it."""
        last = self._makers[mask]
        made = self._made_of_positions(last)
        first = made[0] if made else last
        filled, position = mask + b"__filled", self._description["parameters"]["cache_position"]
        before[id(first)] = [
            _node(first, "aten::select.int", [position, 0, 0], mask + b"__position"),
            _node(first, "aten::item", [mask + b"__position"], mask + b"__start"),
            _node(first, "aten::sym_size.int", [position, 0], mask + b"__count"),
            _node(first, "operator.add", [mask + b"__start", mask + b"__count"], mask + b"__end"),
            _node(first, "min", [mask + b"__end", self._length], filled),
        ]
        if made:
            first["args"] = [filled]
            for node in made:
                if node["target"] == "aten::expand":
                    node["args"][1] = [*node["args"][1][:-1], filled]
        else:
            before[id(last)].append({**last, "results": mask + b"__whole"})
            last.update(_node(last, "aten::slice.Tensor", [mask + b"__whole", -1, 0, filled], mask))

    def _made_of_positions(self, last: Node) -> list[Node]:
        """The nodes from `arange(max_length)` to a mask, if nothing else uses them."""
        ancestors, pending = {}, [last]
        while pending:
            if id(node := pending.pop()) not in ancestors:
                ancestors[id(node)] = node
                pending += filter(None, map(self._maker, _reads(node)))
        sized = [
            node
            for node in ancestors.values()
            if any(type(leaf) is int and leaf == self._length for _, leaf in leaves(node["args"]))
            and node["target"] != "aten::expand"
        ]
        reads_weights = any(
            name[:1] == b"@" and node["target"] != "aten::copy_"
            for node in ancestors.values()
            for name in _reads(node)
        )
        if reads_weights or [(n["target"], n["args"]) for n in sized] != [
            ("aten::arange", [self._length])
        ]:
            return []
        for node in sized:
            for reader in self._readers.get(node["results"], ()) if node is not last else ():
                keeps_length = reader["target"] in _OF_ANY_LENGTH or (
                    reader["target"] == "aten::expand" and reader["args"][1][-1] == self._length
                )
                if not keeps_length or (reader["results"] and id(reader) not in ancestors):
                    return []
                if not any(reader is each for each in sized):
                    sized.append(reader)
        return sized

    def mark_last_row(self) -> bool:
        results = [leaf for _, leaf in leaves(self._description["result"])]
        node = self._maker(results[-1]) if results else None
        while node is not None:
            if node["target"] == "aten::slice.Tensor" and node["args"][1:3] == [1, -1]:
                node["takes_last_row"] = True
                return True
            computed = [name for name in _reads(node) if name[:1] != b"@"]
            if node["target"] not in _OF_ANY_LENGTH or len(computed) != 1:
                break
            node = self._maker(computed[0])
        return False


def _node(beside: Node, target: str, args: list[Any], result: bytes) -> Node:
    module = beside.get("module")
    return {
        "target": target,
        "args": args,
        "kwargs": {},
        "results": result,
        "autocast": None,
        "module": module,
    }
