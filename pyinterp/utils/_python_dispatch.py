"""PyTorch's home for `TorchDispatchMode`."""

from .._dispatch.modes import TorchDispatchMode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = ["TorchDispatchMode", "return_and_correct_aliasing"]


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
