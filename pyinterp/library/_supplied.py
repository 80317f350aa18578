"""Operators that a user's file defines because an earlier release lacked them.

Such a file must keep working once the operator is built in. So its definition is accepted if the
types agree, and its kernels cover the built-in ones.
"""

from .. import _C
from .._dispatch.registration import registrations
from .._ops import find_overload

_NAMESPACES = ("aten", "prims", "quantized_decomposed", "torchao", "transformers")

supplied: set[str] = set()


def builtin_defined_by(namespace: str, schema: str) -> str | None:
    """The name of the built-in operator that has this schema's name and types, if there is one."""
    if namespace not in _NAMESPACES:
        return None
    types = _types(schema)
    name = _C.qualify(namespace, schema.partition("(")[0].strip())
    if name in supplied or name not in _C.operator_names():
        return None
    op = find_overload(name)
    is_builtin = any(
        site.startswith("csrc/kernels/")
        for _, source, site, _ in _C.dispatch_table(op)
        if source != "fallback"
    )
    return name if is_builtin and types == _types(op._schema_text) else None


def _types(schema: str) -> list[list[str]]:
    from .._dispatch.schema import parse_schema

    parsed = parse_schema(schema)
    # custom_op writes SymInt for every int.
    return [
        [each.type.replace("SymInt", "int") for each in part]
        for part in (parsed.arguments, parsed.returns)
    ]


def key_for_supplied(name: str, key: str) -> str:
    """A kernel for all devices goes on the CPU key, or the built-in one there would win."""
    has_own = any(each.op == name and each.key == "CPU" for each in registrations())
    return "CPU" if key.startswith("Composite") and not has_own else key
