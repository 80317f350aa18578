"""Gives dtypes, devices, layouts and memory formats their attributes."""

from __future__ import annotations

from .. import _C
from .._ops import extends

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Named:
    def __repr__(self: Any) -> str:
        return f"pyinterp.{self._name}"

    def __reduce__(self: Any) -> Any:
        return self._name


for _type in (_C.dtype, _C.layout, _C.memory_format):
    extends(_type)(_Named)


@extends(_C.dtype)
class _DType:
    @property
    def itemsize(self: Any) -> int:
        return 1 if self is _C.bool else int(self._name.lstrip("abcefilmnoptux")) // 8

    @property
    def is_floating_point(self: Any) -> bool:
        return "float" in self._name

    @property
    def is_signed(self: Any) -> bool:
        return self not in (_C.bool, _C.uint8)

    @property
    def is_complex(self: Any) -> bool:
        return self is _C.complex64


@extends(_C.device)
class _Device:
    @property
    def type(self: Any) -> str:
        return str(self._name)

    @property
    def index(self) -> None:
        return None

    def __str__(self: Any) -> str:
        return str(self._name)

    def __repr__(self: Any) -> str:
        return f"device(type={self._name!r})"

    def __reduce__(self: Any) -> Any:
        return _C.device, (self._name,)
