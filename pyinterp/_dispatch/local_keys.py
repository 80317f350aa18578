"""Scopes that change this thread's keys in this interpreter."""

from __future__ import annotations

from .. import _C
from .keys import ABSENT_DEVICES, DispatchKey, DispatchKeySet

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Self


class _Scope:
    """A context manager and decorator, which may be entered again and from several threads."""

    def __init__(
        self, include: int = 0, exclude: int = 0, admit: int = 0, dtype: _C.dtype | None = None
    ) -> None:
        self._include, self._exclude, self._admit, self._dtype = include, exclude, admit, dtype

    def __enter__(self) -> Self:
        _C.enter_keys(self, self._include, self._exclude, self._admit, self._dtype)
        return self

    __exit__ = _C.exit_scope

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        from functools import wraps

        @wraps(function)
        def scoped(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return scoped


def include_keys(*keys: DispatchKey | str | DispatchKeySet) -> _Scope:
    """Add these keys to every call in a `with` block."""
    return _Scope(include=DispatchKeySet(*keys).raw_repr())


def exclude_keys(*keys: DispatchKey | str | DispatchKeySet) -> _Scope:
    """Skip these keys on every call in a `with` block."""
    return _Scope(exclude=DispatchKeySet(*keys).raw_repr())


def autocast(
    device_type: str,
    dtype: _C.dtype | None = None,
    enabled: bool = True,
    cache_enabled: bool | None = None,
) -> _Scope:
    """Run the matmul family in bfloat16 or float16 in a `with` block."""
    if device_type != "cpu":
        if str(device_type).upper() not in (*ABSENT_DEVICES, "META"):
            raise RuntimeError(f'autocast supports the device type "cpu", not {device_type!r}')
        if enabled:
            import warnings

            warnings.warn(f"there is no {device_type} autocast; it stays off", stacklevel=2)
        return _Scope()
    key = DispatchKeySet("AutocastCPU").raw_repr()
    if not enabled:
        return _Scope(exclude=key)
    if dtype not in (None, _C.bfloat16, _C.float16):
        import warnings

        message = f"CPU autocast supports bfloat16 and float16, not {dtype}; it stays off"
        warnings.warn(message, stacklevel=2)
        return _Scope(exclude=key)
    return _Scope(admit=key, dtype=dtype)


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this thread is under autocast for the device type. The default is PyTorch's."""
    excluded = DispatchKeySet.from_raw_repr(_C.local_keys()[1])
    return device_type == "cpu" and not excluded.has("AutocastCPU")


def get_autocast_dtype(device_type: str) -> _C.dtype:
    """The dtype that autocast narrows to on this thread, whether or not it is on."""
    return _C.local_keys()[2] if device_type == "cpu" else _C.float16


def no_grad(function: Callable[..., Any] | None = None) -> Any:
    """Accepted so that PyTorch code runs. There is no autograd engine to turn off."""
    return function or _Scope()


enable_grad = no_grad


def set_grad_enabled(mode: bool) -> _Scope:
    """Accepted so that PyTorch code runs. It changes nothing."""
    return _Scope()


def is_grad_enabled() -> bool:
    """Always False."""
    return False


def inference_mode(mode: bool | Callable[..., Any] = True) -> Any:
    """Accepted so that PyTorch code runs. It changes nothing."""
    return mode if callable(mode) else _Scope()
