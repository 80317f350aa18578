"""PyTorch's home for `TorchDispatchMode`."""

from __future__ import annotations

from .. import _C
from .._dispatch.modes import HiddenModes, TorchDispatchMode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = [
    "BaseTorchDispatchMode",
    "TorchDispatchMode",
    "is_in_torch_dispatch_mode",
    "is_traceable_wrapper_subclass",
    "return_and_correct_aliasing",
]


class BaseTorchDispatchMode(TorchDispatchMode):
    """Passes every call on."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}))


def _get_current_dispatch_mode_stack() -> list[Any]:
    """This thread's active modes, outermost first."""
    return _C.active_modes()


def _get_current_dispatch_mode() -> Any:
    """The innermost active mode, or None."""
    modes = _C.active_modes()
    return modes[-1] if modes else None


def is_in_torch_dispatch_mode(include_infra_modes: bool = True) -> bool:
    return bool(_C.active_modes())


def _disable_current_modes() -> HiddenModes:
    """Turn all modes off in a `with` block, which gets them, innermost first."""
    return HiddenModes()


def is_traceable_wrapper_subclass(tensor: object) -> bool:
    """Whether it is of a Tensor subclass that can be taken apart and put together again."""
    methods = "__tensor_flatten__", "__tensor_unflatten__"
    return isinstance(tensor, _C.Tensor) and all(hasattr(tensor, name) for name in methods)


def return_and_correct_aliasing(func: Any, args: Any, kwargs: Any, out: Any) -> Any:
    """`out`, with each result that `func` wrote to replaced by the argument that it stands for.

    Views need no correction, since a wrapper subclass has no storage to share.
    """
    schema = func._schema
    given = dict(zip((each.name for each in schema.arguments), args, strict=False)) | (kwargs or {})
    written = {
        alias: given.get(argument.name)
        for argument in schema.arguments
        if argument.is_write
        for alias in argument.alias_info.before_set
    }

    def correct(result: Any, value: Any) -> Any:
        aliases = result.alias_info.before_set if result.is_write else ()
        return next((written[alias] for alias in aliases if alias in written), value)

    if len(schema.returns) == 1:
        return correct(schema.returns[0], out)
    return tuple(map(correct, schema.returns, out, strict=True)) if schema.returns else None
