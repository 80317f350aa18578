"""`x.to(...)`, `x.float()` and their kin."""

from __future__ import annotations

import builtins

from .. import _C
from .._C import Tensor
from .._ops import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_to = ops.aten.to


def to(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Takes a dtype, a device, a device and a dtype, or a tensor to match."""
    # No overload takes a positional device without a dtype.
    if len(args) == 1 and isinstance(args[0], (str, _C.device)):
        return to(self, device=args[0], **kwargs)
    result: Tensor = _to(self, *args, **kwargs)
    return result


def cpu(self: Tensor) -> Tensor:
    return to(self, device="cpu")


def type(self: Tensor, dtype: _C.dtype, non_blocking: builtins.bool = False) -> Tensor:
    return to(self, dtype)


def _cast(dtype: _C.dtype) -> Callable[[Tensor], Tensor]:
    op = _to.dtype

    def cast(self: Tensor) -> Tensor:
        result: Tensor = op(self, dtype)
        return result

    return cast


bool = _cast(_C.bool)
byte = _cast(_C.uint8)
char = _cast(_C.int8)
short = _cast(_C.int16)
int = _cast(_C.int32)
long = _cast(_C.int64)
half = _cast(_C.float16)
bfloat16 = _cast(_C.bfloat16)
float = _cast(_C.float32)
double = _cast(_C.float64)
cfloat = _cast(_C.complex64)
