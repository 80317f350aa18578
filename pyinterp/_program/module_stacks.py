"""Finds the modules around each node of an exported graph."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from .arguments import Name, argument, operator_stem
from .module_calls import common_start

if TYPE_CHECKING:
    from .module_calls import Stack

# An entry of nn_module_stack is "key,path,class", and the first two may hold "slice(1, 2, None)".
COMMA = re.compile(r",(?! )")
# Export's own passes give the nodes that they insert this in place of a stack.
NO_STACK = "_empty_nn_module_stack_from_metadata_hook"
# For each function that is all that a layer of torch.nn does, the layer's class.
LAYERS = {
    "linear": "Linear",
    "embedding": "Embedding",
    "layer_norm": "LayerNorm",
    **{f"conv{rank}d": f"Conv{rank}d" for rank in (1, 2, 3)},
    **{f"conv_transpose{rank}d": f"ConvTranspose{rank}d" for rank in (1, 2, 3)},
}
# Where the operators of those functions take the weight, as exported and decomposed.
WEIGHT_POSITIONS = dict.fromkeys(LAYERS, 1) | {
    "embedding": 0,
    "layer_norm": 2,
    "native_layer_norm": 2,
    "convolution": 1,
    "permute": 0,
    "t": 0,
}


def stacks_of(nodes: list[Any], around: Stack) -> list[Stack]:
    """A node that records no stack is in the modules that hold both of its siblings."""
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


def with_layers(nodes: list[Any], stacks: list[Stack], values: dict[str, Any]) -> list[Stack]:
    """Adds the layers of a body of control flow, going by the names of their weights.

    Export records no modules there. It does label each node with the call of a function that made
    it, such as "linear_2;builtin_function_or_method.linear", and a decomposition keeps the label.
    """
    labels = [
        node.get("metadata", {}).get("torch_fn") or f"{index}.{operator_stem(node['target'])}"
        for index, node in enumerate(nodes)
    ]
    layers = {}
    for node, label, stack in zip(nodes, labels, stacks, strict=True):
        kind, path = LAYERS.get(label.rpartition(".")[2]), _owner_of_weight(node, values)
        around = stack[-1][1] if stack else ""
        if kind and path and (not around or path.startswith(f"{around}.")):
            layers[label] = (object(), path, kind)  # Labels start again in each body.
    return [
        (*stack, layers[label]) if label in layers else stack
        for label, stack in zip(labels, stacks, strict=True)
    ]


def _owner_of_weight(node: Any, values: dict[str, Any]) -> str | None:
    position = WEIGHT_POSITIONS.get(operator_stem(node["target"]))
    if position is None or position >= len(node["inputs"]):
        return None
    name = argument(node["inputs"][position]["arg"])
    weight = values.get(name) if isinstance(name, Name) else None
    if isinstance(weight, bytes) and weight.startswith(b"@") and weight.endswith(b".weight"):
        return weight[1:].decode().removesuffix(".weight")
    return None
