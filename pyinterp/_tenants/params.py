"""A tenant's `params`: copied when it is made, and again for each of its interpreters.

So nothing that the caller, another tenant or another replica writes to them shows. Frozen tensors
are the exception, as nobody can write to them: they stay shared.
"""

from .. import _C

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any


def snapshot_params(params: Mapping[str, Any]) -> object:
    """In the main interpreter: what to give `own_params`. It is a dict, or a pickle's parts."""
    if is_plain(copy := dict(params)):
        return _copy(copy, {})
    from .._interpreters import pickling

    return _copy(pickling.dumps(copy), {})


def own_params(snapshot: object) -> Any:
    """In the tenant's interpreter."""
    copy = _copy(snapshot, {})
    if isinstance(copy, dict):
        return copy
    from .._interpreters import pickling

    return pickling.loads(copy)


def own_copy(parts: tuple[Any, ...]) -> tuple[Any, ...]:
    """A pickle's parts, with a copy of each that can be written to."""
    return tuple(_copy(parts, {}))


def _copy(item: Any, copies: dict[object, Any]) -> Any:
    key: object = id(item)
    if type(item) is _C.Tensor:  # One tensor arrives as several objects over the same memory.
        key = item.data_ptr(), item.dtype, item.shape, item.stride(), item.device
    if key in copies:
        return copies[key]
    if type(item) is _C.Tensor:
        # `freeze` copies read-only memory that is borrowed, whose owner may still write to it.
        copies[key] = item.freeze() if item.is_frozen else item.clone()
    elif isinstance(item, _C.Object) and hasattr(item, "copy"):  # a program's instance
        copies[key] = item.copy()
    elif type(item) is dict:
        copies[key] = {}
        copies[key].update({name: _copy(value, copies) for name, value in item.items()})
    elif type(item) is list:
        copies[key] = []
        copies[key] += [_copy(value, copies) for value in item]
    elif type(item) is tuple:
        copies[key] = tuple(_copy(value, copies) for value in item)
    return copies.get(key, item)


def is_plain(root: Any) -> bool:
    """Whether it crosses with no pickle, and so with none of the user's modules."""
    from .._program import Program

    pending, seen = [root], set()
    while pending:
        item = pending.pop()
        if type(item) in (dict, list, tuple):
            if id(item) not in seen:
                seen.add(id(item))
                pending += [*item, *item.values()] if type(item) is dict else item
        elif type(item) not in (_C.Tensor, Program, str, bytes, int, float, bool, type(None)):
            return False
    return True
