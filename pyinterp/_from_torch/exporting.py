"""Makes a Program from a PyTorch module, with no file in between."""

from typing import Any

from pyinterp._program import Program, load_program


def from_torch(
    module: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any] | None = None,
    dynamic_shapes: Any = None,
) -> Program:
    """Export `module` as `torch.export.export` does, and load the result.

    The program has its own copy of the weights, so the module may change or go afterwards.
    """
    import torch

    exported = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
    for spec in exported.call_spec:
        _name_namedtuples(spec)
    # Saving would drop the flag that marks a view as conjugated or negated, and keep its elements.
    for weights in (exported.state_dict, exported.constants):
        for name, weight in weights.items():
            if isinstance(weight, torch.Tensor) and (weight.is_conj() or weight.is_neg()):
                weights[name] = weight.resolve_conj().resolve_neg()
    exported.example_inputs = None  # They would be pickled, and nothing reads them.
    return load_program(exported)


def _name_namedtuples(spec: Any) -> None:
    """PyTorch serialises a namedtuple only if its class has been given a name."""
    from torch.utils import _pytree

    kind = spec.context
    is_namedtuple = isinstance(kind, type) and issubclass(kind, tuple)
    if is_namedtuple and kind not in _pytree.SUPPORTED_SERIALIZED_TYPES:
        # Classes that a function makes each time it runs all have one qualified name.
        _pytree._register_namedtuple(kind, serialized_type_name=f"{kind.__qualname__}@{id(kind)}")
    if getattr(spec.type, "__module__", None) == "torch.return_types":  # such as topk's result
        known = _pytree.SUPPORTED_SERIALIZED_TYPES
        known[spec.type] = known[spec.type]._replace(serialized_type_name="builtins.tuple")
    for child in spec.children():
        _name_namedtuples(child)
