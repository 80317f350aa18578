"""Prints pyinterp/_tensor/operator_methods.pyi from the schemas. `make stubs` runs it."""

import keyword

from pyinterp import ops
from pyinterp._dispatch.schema import Argument
from pyinterp._tensor.aten_names import LAZY_METHODS, method_names

HEADER = """\
# Generated from the schemas by `make stubs`.
# ruff: noqa: E501, I001
# fmt: off
from collections.abc import Sequence
from typing import Any

from .._C import Tensor, device as Device, dtype as DType
from .._C import layout as Layout, memory_format as MemoryFormat

class OperatorMethods:"""

TYPES = {
    "SymInt": "int",
    "SymBool": "bool",
    "Scalar": "float",
    "ScalarType": "DType",
    "Device": "Device | str",
    "Generator": "None",
}
# _C.pyi declares these, which C implements.
NATIVE = {"item", "size", "stride", "dim", "numel", "storage_offset", "is_contiguous"}


def annotation(schema_type: str) -> str:
    if schema_type.endswith("?"):
        return f"{annotation(schema_type[:-1])} | None"
    if schema_type.endswith("]"):
        element, _, size = schema_type[:-1].rpartition("[")
        one = f"{annotation(element)} | " if size else ""
        return f"{one}Sequence[{annotation(element)}]"
    return TYPES.get(schema_type, schema_type)


def parameters(overloads: list[list[Argument]]) -> list[str]:
    """One signature for all overloads. It is exact where they differ only in their types."""
    first = overloads[0]
    names = [argument.name for argument in first]
    if any([a.name for a in other] != names for other in overloads) or any(
        map(keyword.iskeyword, names)
    ):
        return ["*args: Any", "**kwargs: Any"]
    positional = [argument for argument in first if not argument.kwarg_only]
    spread = len(positional) == 1 and positional[0].type.startswith(("int[", "SymInt["))
    result = []
    for column in zip(*overloads, strict=True):
        argument = column[0]
        if spread and not argument.kwarg_only:
            return [f"*{argument.name}: int | Sequence[int]", "**kwargs: Any"]
        if argument.kwarg_only and "*" not in result:
            result.append("*")
        types = dict.fromkeys(part for a in column for part in annotation(a.type).split(" | "))
        default = " = ..." if any(a.has_default_value() for a in column) else ""
        text = " | ".join(sorted(types, key=lambda part: part == "None"))
        result.append(f"{argument.name}: {'Any' if '[Tensor |' in text else text}{default}")
    return result


def declaration(name: str) -> str:
    schemas = [overload._schema for overload in getattr(ops.aten, name)._overloads]
    schemas = [
        schema
        for schema in schemas
        if schema.arguments[0].type == "Tensor" and not any(a.is_out for a in schema.arguments)
    ]
    signature = ", ".join(["self", *parameters([schema.arguments[1:] for schema in schemas])])
    results = {", ".join(annotation(r.type) for r in schema.returns) for schema in schemas}
    result = results.pop() if len(results) == 1 else "Any"
    return f"    def {name}({signature}) -> {f'tuple[{result}]' if ',' in result else result}: ..."


if __name__ == "__main__":
    print(HEADER)
    for method in sorted(set(method_names()) - NATIVE - set(LAZY_METHODS)):
        print(declaration(method))
