"""Prints a description as Python."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pyinterp

from .description import input_name, leaves

if TYPE_CHECKING:
    from .description import Node


def _text(value: Any) -> str:
    match value:
        case bytes():
            name = value.decode()
            return f"weights[{name[1:]!r}]" if name.startswith("@") else name
        case list():
            return f"[{', '.join(map(_text, value))}]"
        case tuple():
            return f"({', '.join(map(_text, value))}{',' if len(value) == 1 else ''})"
        case dict():
            return "{" + ", ".join(f"{key!r}: {_text(item)}" for key, item in value.items()) + "}"
        case float() if not math.isfinite(value):
            return f"float('{value}')"
        case pyinterp.Tensor():  # A complex number.
            return repr(value.tolist())
        case pyinterp.device():
            return repr(str(value))
    return repr(value)


def _targets(results: Any) -> str:
    if isinstance(results, list | tuple):
        return ", ".join(
            f"[{_targets(item)}]" if isinstance(item, list | tuple) else _targets(item)
            for item in results
        ) + ("," if len(results) == 1 else "")
    return "_" if results is None else _text(results)


def _statement(node: Node, functions: list[str]) -> str:
    target = node["target"]
    args = [*map(_text, node["args"]), *(f"{k}={_text(v)}" for k, v in node["kwargs"].items())]
    if functions:  # Control flow, spelled with its bodies first.
        args = [*functions, *args]
    if "::" in target:
        target = "ops." + target.replace("::", ".") + ("" if "." in target else ".default")
    if target == "if":
        call = f"{args[1]} if {args[0]} else {args[2]}"
    else:
        call = f"{target}({', '.join(args)})"
    line = f"{_targets(node['results'])} = {call}" if node["results"] else call
    if node["autocast"] is None:
        return line
    setting = f"dtype={node['autocast']!r}" if node["autocast"] else "enabled=False"
    return f"with pyinterp.autocast('cpu', {setting}): {line}"


def _function(
    name: str, parameters: Iterable[str], prologue: list[str], nodes: list[Node], result: Any
) -> list[str]:
    lines = list(prologue)
    for index, node in enumerate(nodes):
        functions = []
        for number, body in enumerate(node.get("bodies", [])):
            functions.append(f"{node['target']}_{index}_body_{number}")
            names = map(_text, body["parameters"])
            lines += _function(functions[-1], names, [], body["nodes"], body["result"])
        lines.append(_statement(node, functions))
    lines.append(f"return {_text(result)}")
    return [f"def {name}({', '.join(parameters)}):", *(f"    {line}" for line in lines)]


def source(parameters: dict[str, Any], nodes: list[Node], result: Any) -> str:
    unpacking = [
        f"{_text(value)} = {input_name(path)}"
        for path, value in leaves(parameters)
        if isinstance(value, bytes) and _text(value) != input_name(path)
    ]
    return "\n".join(_function("forward", parameters, unpacking, nodes, result)) + "\n"
