"""Finds the modules around each node of an exported graph."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from .module_calls import common_start

if TYPE_CHECKING:
    from .module_calls import Stack

# An entry of nn_module_stack is "key,path,class", and the first two may hold "slice(1, 2, None)".
COMMA = re.compile(r",(?! )")
# Export's own passes give the nodes that they insert this in place of a stack.
NO_STACK = "_empty_nn_module_stack_from_metadata_hook"
# For each operator that is all that a layer of torch.nn does: its class, and where its weight is.
LAYERS = {
    "aten::linear": ("Linear", 1),
    "aten::addmm": ("Linear", 2),
    "aten::mm": ("Linear", 1),
    "aten::embedding": ("Embedding", 0),
    "aten::layer_norm": ("LayerNorm", 2),
    "aten::conv1d": ("Conv1d", 1),
    "aten::conv2d": ("Conv2d", 1),
    "aten::conv3d": ("Conv3d", 1),
}


def stacks_of(nodes: list[Any], around: Stack) -> list[Stack]:
    """A node that records no stack is in the modules that hold both of its neighbours."""
    parsed: dict[str, Stack] = {}
    recorded = []
    for node in nodes:
        text = node.get("metadata", {}).get("nn_module_stack", "")
        if text not in parsed:
            parsed[text] = _parse(text)
        recorded.append(parsed[text])

    stacks: list[Stack] = []
    previous, gap = around, 0
    for stack in recorded:
        if not stack:
            gap += 1
            continue
        stacks += [common_start(previous, stack)] * gap
        stacks.append(stack)
        previous, gap = stack, 0
    return stacks + [around] * gap


def _parse(text: str) -> Stack:
    if not text or NO_STACK in text:
        return ()
    stack = []
    for entry in text.split(";"):
        key, *middle, kind = COMMA.split(entry)
        stack.append((key, ",".join(middle), kind))
    return tuple(stack)


def layer_of(target: str, args: list[Any], transposed: dict[Any, Any]) -> tuple[str, str] | None:
    """The path and class of the layer that a node of control flow is, going by its weight's name.

    Export records no modules inside control flow. `transposed` gives the weight of each value that
    is the transpose of one, which is how a decomposed Linear reads it.
    """
    kind, position = LAYERS.get(target, ("", len(args)))
    weight = args[position] if position < len(args) else None
    if target in ("aten::addmm", "aten::mm") and isinstance(weight, bytes):
        weight = transposed.get(weight)
    if isinstance(weight, bytes) and weight.startswith(b"@") and weight.endswith(b".weight"):
        return weight[1:].decode().removesuffix(".weight"), kind
    return None
