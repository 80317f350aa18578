"""The part of `torch.overrides` that has to do with `__torch_dispatch__`."""

from . import _C
from ._dispatch.local_keys import _Scope


def enable_reentrant_dispatch() -> _Scope:
    """In a `with` block inside `__torch_dispatch__`, calls meet the keys above Python again."""
    return _Scope(admit=_C.suspended_keys())
