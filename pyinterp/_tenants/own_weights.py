"""The weights that a tenant brings, such as a fine-tuned head. It shares the rest."""

import os
from collections.abc import Mapping
from typing import Any

from pyinterp import Program, Tensor
from pyinterp._errors import UsageError
from pyinterp._program.ties import tied_names
from pyinterp._tenants.renaming import model_names
from pyinterp._tenants.signature import taken
from pyinterp._tenants.weights import load_weights


def read_own_weights(
    source: str | os.PathLike[str] | Mapping[str, Any], model_weights: Any, program: Program | None
) -> dict[str, Tensor]:
    """The tensors of a file or a dict, by the model's names for them, frozen and checked."""
    what = "weights" if isinstance(source, Mapping) else os.fspath(source)
    try:
        given = source if isinstance(source, Mapping) else load_weights(source)
    except ValueError as error:
        raise UsageError(str(error)) from None
    known = named_weights(model_weights, what)
    own = {
        name: fitted(taken(theirs, given[theirs]), known[name], f"{what}: {theirs!r}")
        for theirs, name in model_names(given, known, what, program).items()
    }
    for group in tied_names(known):
        if given_name := next((name for name in group if name in own), None):
            own = dict.fromkeys(group, own[given_name]) | own
    return own


def named_weights(weights: Any, what: str) -> dict[str, Tensor]:
    if not isinstance(weights, dict):
        raise UsageError(
            f"{what}: the model's weights have no names, since its load() returns "
            f"{type(weights).__name__} and not a dict of tensors"
        )
    return {k: v for k, v in weights.items() if isinstance(k, str) and isinstance(v, Tensor)}


def fitted(tensor: object, old: Tensor, what: str, *, any_length: bool = False) -> Tensor:
    """`tensor` as the replacement of `old`. Floats are converted, as in `load_state_dict`.

    With `any_length`, it may have another number of rows.
    """
    if not isinstance(tensor, Tensor):
        raise UsageError(f"{what} must be a tensor or an array; got {type(tensor).__name__}")
    first = 1 if any_length and tensor.numel() else 0
    if tensor.dim() != old.dim() or tensor.shape[first:] != old.shape[first:]:
        raise UsageError(
            f"{what} has shape {list(tensor.shape)}; the model's has {list(old.shape)}"
        )
    if tensor.dtype != old.dtype:
        if not (tensor.dtype.is_floating_point and old.dtype.is_floating_point):
            raise UsageError(f"{what} has dtype {tensor.dtype}; the model's has {old.dtype}")
        return tensor.to(old.dtype).freeze()
    # The caller's own tensor stays writable.
    return (tensor if tensor.is_frozen else tensor.clone()).freeze()
