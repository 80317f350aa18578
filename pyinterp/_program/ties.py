"""Tied weights, which are one tensor under several names, and giving a name a tensor of its own.

An export reads such a tensor under just one of its names, in every module. So the names cannot
come apart in `with_weights`, but only in a graph where each module reads its own.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from pyinterp import _C, Program, Tensor

from .description import map_leaves, weight_reference

if TYPE_CHECKING:
    from .description import Node


def ties(program: Program) -> list[list[str]]:
    """The names that the export tied."""
    return tied_names(program._part("weights"))


def tied_names(weights: Mapping[str, Tensor]) -> list[list[str]]:
    """The names of each tensor that has several."""
    by_view: dict[object, list[str]] = {}
    for name, tensor in weights.items():
        by_view.setdefault(_view(tensor), []).append(name)
    return [names for names in by_view.values() if len(names) > 1]


def replaced_weights(program: Program) -> dict[str, Tensor]:
    """Those that `with_weights` has given it."""
    exported = program._part("weights")
    weights = program.weights.items()
    return {name: tensor for name, tensor in weights if _view(tensor) != _view(exported[name])}


def _view(tensor: Tensor) -> object:
    # Asking for its `data_ptr` would rebuild a packed weight, and so double the model's memory.
    _, storage = tensor._storage_bytes()
    return storage, tensor.storage_offset(), tensor.dtype, tuple(tensor.shape), tensor.stride()


def untied(program: Program, names: Collection[str]) -> Program:
    """The program as exported, but with `names` tied to nothing, and zero until they are replaced.

    Raises ValueError if the graph does not show which name a node means.
    """
    parts = ("parameters", "inputs", "checks", "weights", "nodes", "result", "outputs", "modules")
    description = {part: program._part(part) for part in parts}
    groups = [group for group in ties(program) if any(name in names for name in group)]
    reads = _Reads(groups, description["modules"])
    description["nodes"] = [reads.in_node(node, None) for node in description["nodes"]]
    description["result"] = reads.in_operands(description["result"], None)
    description["state"] = list(program.state_names)
    weights = description["weights"]
    for name in names:
        weights[name] = weights[name].new_zeros(weights[name].shape)
    built: Program = _C.build_program(description)
    return built


class _Reads:
    """Renames each read of a tied weight to its name in the nearest module that has one."""

    def __init__(self, groups: list[list[str]], calls: list[Mapping[str, Any]]) -> None:
        self._groups = {weight_reference(name): group for group in groups for name in group}
        self._calls = calls

    def in_node(self, node: Node, outer_call: int | None) -> Node:
        call = outer_call if node.get("module") is None else node["module"]
        renamed = node.copy()
        renamed["args"] = self.in_operands(node["args"], call)
        renamed["kwargs"] = self.in_operands(node["kwargs"], call)
        if "bodies" in node:
            renamed["bodies"] = [
                {
                    "parameters": body["parameters"],
                    "nodes": [self.in_node(inner, call) for inner in body["nodes"]],
                    "result": self.in_operands(body["result"], call),
                }
                for body in node["bodies"]
            ]
        return renamed

    def in_operands(self, operands: Any, call: int | None) -> Any:
        def rename(value: Any) -> Any:
            if isinstance(value, bytes) and value in self._groups:
                return weight_reference(self._name_in(call, self._groups[value]))
            return value

        return map_leaves(rename, operands)

    def _name_in(self, call: int | None, group: list[str]) -> str:
        own: list[str] = []
        around = call
        while around is not None and not own:
            own = [name for name in group if name.rpartition(".")[0] == self._calls[around]["path"]]
            around = self._calls[around]["parent"]
        if len(own) != 1:
            path = "" if call is None else self._calls[call]["path"]
            reader = f"module {path!r}" if path else "the model's own code"
            raise ValueError(
                f"{' and '.join(map(repr, group))} are one tensor in the model, and the export "
                f"does not show which of them {reader} reads"
            )
        return own[0]
