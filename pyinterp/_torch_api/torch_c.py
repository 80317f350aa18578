"""The names in `torch._C` that files of kernels use. `pyinterp._C` gets them from here."""

from .. import _C
from .._dispatch.keys import DispatchKey, DispatchKeySet
from .._dispatch.local_keys import _Scope, exclude_keys, include_keys
from .._dispatch.schema import parse_schema
from .._ops import find_overload

__all__ = [
    "DispatchKey",
    "DispatchKeySet",
    "_AutoDispatchBelowAutograd",
    "_DisableTorchDispatch",
    "_ExcludeDispatchKeyGuard",
    "_IncludeDispatchKeyGuard",
    "_after_autograd_keyset",
    "_disabled_torch_function_impl",
    "_dispatch_has_kernel_for_dispatch_key",
    "_dispatch_keyset_full_after",
    "parse_schema",
]

_IncludeDispatchKeyGuard = include_keys
_ExcludeDispatchKeyGuard = exclude_keys


def _AutoDispatchBelowAutograd() -> _Scope:
    return exclude_keys("Autograd")


def _DisableTorchDispatch() -> _Scope:
    return exclude_keys("Python")


def _dispatch_has_kernel_for_dispatch_key(name: str, key: DispatchKey | str) -> bool:
    return bool(find_overload(name).has_kernel_for_dispatch_key(key))  # type: ignore[attr-defined]


def _dispatch_keyset_full_after(key: DispatchKey | str) -> DispatchKeySet:
    """Every key of lower priority than `key`."""
    lowest = next(iter(DispatchKeySet(key)), DispatchKey.Undefined)
    return DispatchKeySet(*_C.key_names[: lowest.value])


_after_autograd_keyset = _dispatch_keyset_full_after("Autograd")


def _disabled_torch_function_impl(*args: object, **kwargs: object) -> object:
    """Subclasses assign this to `__torch_function__`, which nothing here calls."""
    return NotImplemented
