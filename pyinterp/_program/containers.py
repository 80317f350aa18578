"""The nested containers of an exported program's arguments and result: PyTorch's pytrees."""

import json
from collections.abc import Iterator
from typing import Any


def unflatten(spec: str, values: list[Any], fields: dict[str, Any] | None = None) -> Any:
    """Puts values into the containers that a serialised pytree describes.

    A dataclass becomes a dict. So does a namedtuple whose names are in `fields`.
    """

    def build(node: Any, remaining: Iterator[Any]) -> Any:
        if node["type"] is None:
            for value in remaining:
                return value
            raise ValueError("the signature has more values than the graph")
        children = [build(child, remaining) for child in node["children_spec"]]
        if (keys := _keys(node, fields or {})) is not None:
            return dict(zip(keys, children, strict=True))
        return children if node["type"] == "builtins.list" else tuple(children)

    return build(json.loads(spec)[1], iter(values))


def _keys(node: Any, fields: dict[str, Any]) -> list[Any] | None:
    """The keys of a dict, or the fields of a dataclass, a namedtuple or a transformers output."""
    context = node["context"]
    if not isinstance(context, str):
        return None
    if node["type"] == "collections.namedtuple" and context in fields:
        return list(fields[context]["field_names"])
    if not context.startswith("["):
        return None
    keys: list[Any] = json.loads(context)
    if keys and isinstance(keys[0], list):  # A dataclass lists its None fields second.
        keys = keys[0]
    plain = all(isinstance(key, str | int) for key in keys)
    return keys if plain and len(keys) == len(node["children_spec"]) else None
