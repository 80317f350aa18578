"""Operators that return several tensors: as functions they give tuples, some with names."""

from __future__ import annotations

from .aten_names import function

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .._C import Tensor


class _Named(tuple["Tensor", "Tensor"]):
    __slots__ = ()
    _fields: tuple[str, str]

    def __repr__(self) -> str:
        fields = ",\n".join(f"{name}={getattr(self, name)!r}" for name in self._fields)
        return f"{type(self).__name__}(\n{fields})"


class ValuesAndIndices(_Named):
    __slots__ = ()
    _fields = ("values", "indices")

    @property
    def values(self) -> Tensor:
        return self[0]

    @property
    def indices(self) -> Tensor:
        return self[1]


class MinAndMax(_Named):
    __slots__ = ()
    _fields = ("min", "max")

    @property
    def min(self) -> Tensor:
        return self[0]

    @property
    def max(self) -> Tensor:
        return self[1]


def _returning(kind: type[tuple[Tensor, ...]], name: str) -> Callable[..., Any]:
    op = function(name)

    def call(*args: Any, **kwargs: Any) -> Any:
        result = op(*args, **kwargs)
        return kind(result) if type(result) in (tuple, list) else result

    call.__name__ = call.__qualname__ = name
    return call


max = _returning(ValuesAndIndices, "max")
min = _returning(ValuesAndIndices, "min")
median = _returning(ValuesAndIndices, "median")
sort = _returning(ValuesAndIndices, "sort")
topk = _returning(ValuesAndIndices, "topk")
cummax = _returning(ValuesAndIndices, "cummax")
cummin = _returning(ValuesAndIndices, "cummin")
aminmax = _returning(MinAndMax, "aminmax")
chunk = _returning(tuple, "chunk")
unbind = _returning(tuple, "unbind")
tensor_split = _returning(tuple, "tensor_split")
split_with_sizes = _returning(tuple, "split_with_sizes")
