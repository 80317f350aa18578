"""Checks that an operator's kernels do what its schema says."""

from __future__ import annotations

from .. import _C
from .._ops import find_overload, ops
from ..utils._pytree import tree_leaves, tree_map_only

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

# These test autograd and the compiler, and pyinterp has neither.
_NOT_APPLICABLE = (
    "test_autograd_registration",
    "test_aot_dispatch_static",
    "test_aot_dispatch_dynamic",
)


class OpCheckError(Exception):
    """A check of `opcheck` failed."""


def opcheck(
    op: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any] | None = None,
    *,
    test_utils: str | Sequence[str] = ("test_schema", "test_faketensor"),
    raise_exception: bool = True,
    atol: float | None = None,
    rtol: float | None = None,
) -> dict[str, Any]:
    """Call `op` on copies of the arguments, and give "SUCCESS" or the error for each check.

    "test_schema" checks that it writes to and aliases only what its schema says. "test_faketensor"
    checks that its fake kernel gives the real shapes, dtypes and strides. PyTorch's other checks
    are accepted, and left out of the result.
    """
    overload = find_overload(op)
    checks = {"test_schema": _check_schema, "test_faketensor": _check_fake}
    results: dict[str, Any] = {}
    for name in [test_utils] if isinstance(test_utils, str) else test_utils:
        if name in _NOT_APPLICABLE:
            continue
        if name not in checks:
            raise ValueError(f"opcheck has no test {name!r}; its tests are {', '.join(checks)}")
        try:
            checks[name](overload, *tree_map_only(_C.Tensor, _copy, (list(args), kwargs or {})))
            results[name] = "SUCCESS"
        except Exception as error:
            if raise_exception:
                raise OpCheckError(f"opcheck({overload.name()}): {name} failed: {error}") from error
            results[name] = error
    return results


def _copy(tensor: _C.Tensor) -> Any:
    return ops.aten.clone(tensor)


def _tensors(value: object) -> list[Any]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, _C.Tensor)]


def _is_same(a: Any, b: Any) -> bool:
    return a.shape == b.shape and bool(((a == b) | ((a != a) & (b != b))).all())


def _share_memory(some: list[Any], others: list[Any]) -> bool:
    storages = {each.untyped_storage() for each in some}
    return any(each.untyped_storage() in storages for each in others)


def _alias_names(argument: Any) -> set[str]:
    return set(argument.alias_info.before_set) if argument.alias_info else set()


def _check_schema(op: _C.OpOverload, args: list[Any], kwargs: dict[str, Any]) -> None:
    schema = op._schema
    given = dict(zip((each.name for each in schema.arguments), args, strict=False)) | kwargs
    inputs = {name: _tensors(value) for name, value in given.items()}
    before = tree_map_only(_C.Tensor, _copy, inputs)
    result = op(*args, **kwargs)
    outputs = [_tensors(each) for each in (result if len(schema.returns) > 1 else [result])]

    for argument in schema.arguments:
        tensors = inputs.get(argument.name, [])
        pairs = zip(tensors, before.get(argument.name, []), strict=True)
        if not argument.is_write and not all(_is_same(now, then) for now, then in pairs):
            raise RuntimeError(f"it wrote to {argument.name}, which its schema does not mark")
        for number, (returned, output) in enumerate(zip(schema.returns, outputs, strict=False)):
            declared = _alias_names(argument) & _alias_names(returned)
            if not declared and _share_memory(tensors, output):
                raise RuntimeError(
                    f"result {number} aliases {argument.name}, which its schema does not say"
                )


def _to_meta(tensor: _C.Tensor) -> Any:
    return ops.aten.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _layout(tensor: _C.Tensor) -> str:
    # The stride of a dimension of size 1 means nothing.
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    strides = tuple(stride for size, stride in pairs if size > 1)
    return f"{tensor.dtype} of shape {tensor.shape}, with strides {strides}"


def _check_fake(op: _C.OpOverload, args: list[Any], kwargs: dict[str, Any]) -> None:
    meta_args, meta_kwargs = tree_map_only(_C.Tensor, _to_meta, (args, kwargs))
    fake = [_layout(each) for each in _tensors(op(*meta_args, **meta_kwargs))]
    real = [_layout(each) for each in _tensors(op(*args, **kwargs))]
    if fake != real:
        raise RuntimeError(f"the fake kernel gave {fake}, and the real one {real}")
