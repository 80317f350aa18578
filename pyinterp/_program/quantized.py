"""Moves the nodes that dequantise a matmul's operands to just before that matmul.

PT2E dequantises every weight at the top of the graph, which would hold them all as float32 at once.
Beside its matmul, csrc/graph/fuse_quantized.cpp can skip such a node and multiply the integers.
"""

from __future__ import annotations

from .description import leaves

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .description import Node

# The positions of each matmul's input and weight.
MATMULS = {
    "aten::linear": (0, 1),
    "aten::mm": (0, 1),
    "aten::addmm": (1, 2),
    "aten::conv2d": (0, 1),
    "aten::convolution": (0, 1),
}
RESHAPES = ("aten::view", "aten::permute")
QUANTIZE, DEQUANTIZE = "quantized_decomposed::quantize_", "quantized_decomposed::dequantize_"


def dequantizing_late(nodes: list[Node], result: Any) -> list[Node]:
    """The same computation, in which each matmul has such nodes of its own."""
    if not any(node["target"].startswith(DEQUANTIZE) for node in nodes):
        return nodes
    makers = {node["results"]: i for i, node in enumerate(nodes) if type(node["results"]) is bytes}
    movable = _movable(nodes, makers)

    def first_read(index: int, position: int) -> tuple[int, int]:
        """The node and position that read a matmul's operand, before any reshaping."""
        maker = makers.get(nodes[index]["args"][position])
        if maker is not None and nodes[maker]["target"] in RESHAPES:
            return maker, 0
        return index, position

    copies: dict[int, list[Node]] = {}  # by the index of the node that they go before
    for index, matmul in enumerate(nodes):
        reads = [first_read(index, position) for position in MATMULS.get(matmul["target"], ())]
        names = [nodes[reader]["args"][position] for reader, position in reads]
        if not names or names[1] not in movable:
            continue
        first_reader = min(reader for reader, _ in reads)
        for (reader, position), name in zip(reads, names, strict=True):
            if name in movable:
                copy = nodes[makers[name]].copy()
                copy["results"] = nodes[reader]["args"][position] = b"%s__for_%d" % (name, index)
                # Both go before the matmul's module, unless one is not made by then.
                place = first_reader if makers[name] < first_reader else reader
                copies.setdefault(place, []).append(copy)

    still_read = _names([[node["args"], node["kwargs"]] for node in nodes]) | _names(result)
    dropped = {makers[name] for name in movable - still_read}
    moved = []
    for index, node in enumerate(nodes):
        moved += copies.get(index, [])
        if index not in dropped:
            moved.append(node)
    return moved


def _movable(nodes: list[Node], makers: dict[Any, int]) -> set[bytes]:
    """What dequantize nodes make of weights or of fresh integers, where nothing is written to."""
    written = _names([node["args"][:1] for node in nodes if _is_in_place(node["target"])])
    movable = set()
    for name, index in makers.items():
        node = nodes[index]
        if not node["target"].startswith(DEQUANTIZE):
            continue
        integers = node["args"][0]
        is_fresh = integers in makers and nodes[makers[integers]]["target"].startswith(QUANTIZE)
        if (is_fresh or integers.startswith(b"@")) and not written & _names([name, node["args"]]):
            movable.add(name)
    return movable


def _is_in_place(target: str) -> bool:
    return target.partition(".")[0].endswith("_")


def _names(value: Any) -> set[bytes]:
    return {leaf for _, leaf in leaves(value) if isinstance(leaf, bytes)}
