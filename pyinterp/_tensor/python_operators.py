"""Python's operators. Each calls the aten operator that PyTorch's does."""

from __future__ import annotations

from .. import _C
from .._C import Tensor
from .._ops import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    type Binary = Callable[[Tensor, Tensor | complex], Tensor]

aten = ops.aten


def _is_operand(value: object) -> bool:
    return isinstance(value, (int, float, complex)) or hasattr(value, "__array__")


def _operand(value: Any) -> Any:
    if isinstance(value, (Tensor, int, float, complex)):
        return value
    return value.item() if value.ndim == 0 else _C.from_dlpack(value)  # From NumPy.


def _misfit(packet: _C.OpOverloadPacket, self: Tensor, other: object) -> Any:
    return packet(self, _operand(other)) if _is_operand(other) else NotImplemented


def _binary(packet: _C.OpOverloadPacket) -> Binary:
    return _C.function(packet, _misfit)


def _reflected(op: Callable[[Any, Tensor], Any]) -> Binary:
    def method(self: Tensor, other: object) -> Any:
        return op(_operand(other), self) if _is_operand(other) else NotImplemented

    return method


__add__ = __radd__ = _binary(aten.add)
__mul__ = __rmul__ = _binary(aten.mul)
__and__ = __rand__ = _binary(aten.bitwise_and)
__or__ = __ror__ = _binary(aten.bitwise_or)
__xor__ = __rxor__ = _binary(aten.bitwise_xor)

__sub__ = _binary(aten.sub)
__truediv__ = _binary(aten.div)
__floordiv__ = _binary(aten.floor_divide)
__mod__ = _binary(aten.remainder)
__pow__ = _binary(aten.pow)
__matmul__ = _binary(aten.matmul)
__lshift__ = _binary(aten.__lshift__)
__rshift__ = _binary(aten.__rshift__)

__rsub__ = _binary(aten.rsub)
__rtruediv__ = _reflected(lambda other, self: aten.mul(aten.reciprocal(self), other))
__rfloordiv__ = _reflected(aten.floor_divide)
__rmod__ = _reflected(aten.remainder)
__rpow__ = _reflected(aten.pow)
__rmatmul__ = _reflected(aten.matmul)
__rlshift__ = _reflected(aten.bitwise_left_shift)
__rrshift__ = _reflected(aten.bitwise_right_shift)

__iadd__ = _binary(aten.add_)
__isub__ = _binary(aten.sub_)
__imul__ = _binary(aten.mul_)
__itruediv__ = _binary(aten.div_)
__ifloordiv__ = _binary(aten.floor_divide_)
__imod__ = _binary(aten.remainder_)
__ipow__ = _binary(aten.pow_)
__iand__ = _binary(aten.bitwise_and_)
__ior__ = _binary(aten.bitwise_or_)
__ixor__ = _binary(aten.bitwise_xor_)
__ilshift__ = _binary(aten.__ilshift__)
__irshift__ = _binary(aten.__irshift__)

__eq__ = _binary(aten.eq)
__ne__ = _binary(aten.ne)
__lt__ = _binary(aten.lt)
__le__ = _binary(aten.le)
__gt__ = _binary(aten.gt)
__ge__ = _binary(aten.ge)

__neg__ = _C.function(aten.neg)
__pos__ = _C.function(aten.positive)
__abs__ = _C.function(aten.abs)
__invert__ = _C.function(aten.bitwise_not)
