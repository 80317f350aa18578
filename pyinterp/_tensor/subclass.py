"""How subclasses of Tensor are made, with PyTorch's spellings."""

from __future__ import annotations

from .. import _C
from .._ops import extends

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any


@extends(_C.Tensor)
class _Subclassing:
    @classmethod
    def __init_subclass__(cls, **options: Any) -> None:
        handler = getattr(cls, "__torch_function__", None)
        is_off = getattr(handler, "__name__", "") == "_disabled_torch_function_impl"
        if "__torch_function__" in vars(cls) and not is_off:
            import warnings

            message = f"pyinterp never calls {cls.__name__}.__torch_function__"
            warnings.warn(
                f"{message}; define __torch_dispatch__ to see its operators", stacklevel=2
            )
        super(_C.Tensor, cls).__init_subclass__(**options)  # type: ignore[misc]

    def as_subclass(self: Any, cls: type[_C.Tensor]) -> _C.Tensor:
        """The same data as an instance of `cls`."""
        return _C.make_subclass(cls, self, False)

    @staticmethod
    def _make_subclass(cls: type[_C.Tensor], data: _C.Tensor, *_: Any, **__: Any) -> _C.Tensor:
        return _C.make_subclass(cls, data, False)

    @staticmethod
    def _make_wrapper_subclass(
        cls: type[_C.Tensor],
        size: Sequence[int],
        strides: Sequence[int] | None = None,
        storage_offset: int | None = None,
        memory_format: _C.memory_format | None = None,
        dtype: _C.dtype | None = None,
        layout: _C.layout | None = None,
        device: _C.device | str | None = None,
        **_: Any,
    ) -> _C.Tensor:
        """An instance of `cls` with this shape, dtype and device, and no data of its own."""
        if getattr(cls.__torch_dispatch__, "__func__", None) is _default:
            raise TypeError(f"the wrapper subclass {cls.__name__} must define __torch_dispatch__")
        shell = _C.make_shell(size, strides, storage_offset or 0, dtype, device)
        return _C.make_subclass(cls, shell, True)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Run `func` as if its arguments were plain tensors."""
        from .._dispatch.local_keys import exclude_keys

        with exclude_keys("Python"):
            return func(*args, **(kwargs or {}))


_default = vars(_C.Tensor)["__torch_dispatch__"].__func__
