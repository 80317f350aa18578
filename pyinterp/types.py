"""The aliases in `torch.types` that annotations of kernels use."""

from . import _C

Number = int | float | bool
Device = _C.device | str | int | None

_int, _float, _bool, _dtype, _device, _layout = int, float, bool, _C.dtype, _C.device, _C.layout
_size = _C.Size | list[int] | tuple[int, ...]
