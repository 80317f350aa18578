"""Makes a Program from a PyTorch module, with no file in between."""

from contextlib import ExitStack
from typing import Any

from pyinterp._program import Program
from pyinterp._program.loader import load_program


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
    _resolve_flags(exported.state_dict)
    _resolve_flags(exported.constants)
    exported.example_inputs = None  # They would be pickled, and nothing reads them.
    with ExitStack() as names:
        for spec in exported.call_spec:
            _name_tuples(spec, names)
        return load_program(exported)


def _resolve_flags(weights: dict[str, Any]) -> None:
    """Saving would drop the flag that marks a view as conjugated or negated."""
    import torch

    for name, weight in weights.items():
        if isinstance(weight, torch.Tensor) and (weight.is_conj() or weight.is_neg()):
            resolved = weight.detach().resolve_conj().resolve_neg()
            is_parameter = isinstance(weight, torch.nn.Parameter)
            weights[name] = torch.nn.Parameter(resolved) if is_parameter else resolved


def _name_tuples(spec: Any, names: ExitStack) -> None:
    """PyTorch serialises a special kind of tuple only if its class has been given a name."""
    from torch.utils import _pytree

    known = _pytree.SUPPORTED_SERIALIZED_TYPES
    kind = spec.context
    is_namedtuple = isinstance(kind, type) and issubclass(kind, tuple)
    if is_namedtuple and kind not in known:
        # Classes that a function makes each time it runs all have one qualified name.
        _pytree._register_namedtuple(kind, serialized_type_name=f"{kind.__qualname__}@{id(kind)}")
    if getattr(spec.type, "__module__", None) == "torch.return_types":  # such as topk's result
        # Only for now, or the user's own files would lose its fields.
        names.callback(known.__setitem__, spec.type, known[spec.type])
        known[spec.type] = known[spec.type]._replace(serialized_type_name="builtins.tuple")
    for child in spec.children():
        _name_tuples(child, names)
