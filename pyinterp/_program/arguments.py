"""How an exported graph spells the arguments and the operators of its nodes."""

from typing import Any

from pyinterp import _C

from . import literals

# A tensor's shape never changes here. Later nodes read the result, so a view does the same job.
IN_PLACE_VIEWS = {
    f"aten::{name}_" for name in "as_strided detach squeeze swapaxes swapdims t unsqueeze".split()
}
LITERALS: dict[str, Any] = {
    "as_none": lambda _: None,
    "as_int": int,
    "as_float": float,
    "as_complex": lambda z: _C.complex_constant(complex(float(z["real"]), float(z["imag"]))),
    "as_bool": bool,
    "as_string": str,
    "as_operator": str,
    "as_ints": lambda items: [int(item) for item in items],
    "as_floats": lambda items: [float(item) for item in items],
    "as_bools": lambda items: [bool(item) for item in items],
    "as_strings": lambda items: [str(item) for item in items],
    "as_int_lists": lambda rows: [[int(item) for item in row] for row in rows],
    "as_float_lists": lambda rows: [[float(item) for item in row] for row in rows],
    "as_scalar_type": literals.dtype,
    "as_layout": literals.layout,
    "as_memory_format": literals.memory_format,
    "as_device": literals.device,
    "as_graph": lambda record: Subgraph(record["graph"]),
}


class Subgraph:
    def __init__(self, graph: Any) -> None:
        self.graph = graph


class Name(str):
    """A value's name in the file, as opposed to a string argument."""


def argument(union: Any) -> Any:
    kind, content = literals.only_item(union)
    if kind in LITERALS:
        return LITERALS[kind](content)
    if kind == "as_name":
        return Name(content)
    if kind == "as_tensor":
        return Name(content["name"])
    if kind == "as_tensors":
        return [Name(item["name"]) for item in content]
    if kind in ("as_sym_int", "as_sym_bool", "as_sym_float", "as_optional_tensor"):
        return argument(content)
    if kind in ("as_sym_ints", "as_sym_bools", "as_sym_floats", "as_optional_tensors"):
        return [argument(item) for item in content]
    raise NotImplementedError(f"arguments of the kind '{kind}' are not supported")


def operator_stem(target: str) -> str:
    """From "torch.ops.aten.add.Tensor" to "add". No target outside ATen has an ATen stem."""
    return target.removeprefix("torch.ops.aten.").partition(".")[0]


def operator_name(target: str) -> str:
    """From "torch.ops.aten.add.Tensor" to "aten::add.Tensor"."""
    parts = target.removeprefix("torch.ops.").split(".")
    if len(parts) != 3 or not all(part.isidentifier() for part in parts):
        raise ValueError(f"{target!r:.200} is not the name of an operator")
    name = f"{parts[0]}::{parts[1]}"
    if name == "aten::transpose_":
        return "aten::transpose.int"
    if name in IN_PLACE_VIEWS:
        name = name.removesuffix("_")
    return name if parts[2] == "default" else f"{name}.{parts[2]}"
