"""The keywords that PyTorch's functions take and its schemas lack."""

from __future__ import annotations

from .. import _C

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .._dispatch.schema import FunctionSchema

_SYNONYMS = {"input": "self", "axis": "dim", "keepdims": "keepdim"}
_schemas: dict[_C.OpOverloadPacket, list[FunctionSchema]] = {}


def refuse_gradients(requires_grad: bool) -> None:
    if requires_grad:
        raise RuntimeError("requires_grad cannot be True: pyinterp has no autograd engine")


def respell(packet: _C.OpOverloadPacket, kwargs: dict[str, Any]) -> dict[str, Any]:
    if packet not in _schemas:
        _schemas[packet] = [overload._schema for overload in packet._overloads]
    schemas = _schemas[packet]
    for synonym, name in _SYNONYMS.items():
        if synonym in kwargs and name not in kwargs and not _declares(schemas, synonym):
            kwargs[name] = kwargs.pop(synonym)
    refuse_gradients(kwargs.pop("requires_grad", False))

    out = kwargs.pop("out", None)
    if out is None:
        return kwargs
    outputs = out if isinstance(out, (tuple, list)) else [out]
    for schema in schemas:
        names = [argument.name for argument in schema.arguments if argument.is_out]
        if len(names) == len(outputs):
            return kwargs | dict(zip(names, outputs, strict=True))
    raise TypeError(f"{schemas[0].name}: no overload takes {len(outputs)} tensor(s) for out=")


def _declares(schemas: list[FunctionSchema], name: str) -> bool:
    return any(argument.name == name for schema in schemas for argument in schema.arguments)
