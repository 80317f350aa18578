"""The numeric limits of each dtype."""

from .. import _C

# The bits of the exponent and of the stored fraction.
_FLOATS = {_C.float16: (5, 10), _C.bfloat16: (8, 7), _C.float32: (8, 23), _C.float64: (11, 52)}
_INTEGERS = {_C.uint8: 8, _C.int8: 8, _C.int16: 16, _C.int32: 32, _C.int64: 64}


class _Limits:
    def __init__(self, dtype: _C.dtype, bits: int) -> None:
        self.dtype = str(dtype).rpartition(".")[2]
        self.bits = bits

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Limits) and self.dtype == other.dtype

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


class finfo(_Limits):
    """The limits of a floating-point dtype."""

    def __init__(self, type: _C.dtype = _C.float32) -> None:
        if type is _C.complex64:
            type = _C.float32
        if type not in _FLOATS:
            raise TypeError(f"finfo needs a floating-point dtype, not {type}; see iinfo")
        exponent, fraction = _FLOATS[type]
        super().__init__(type, 1 + exponent + fraction)
        bias = (1 << (exponent - 1)) - 1
        self.eps: float = 2.0**-fraction
        self.max: float = (2 - self.eps) * 2.0**bias
        self.min = -self.max
        self.tiny: float = 2.0 ** (1 - bias)
        self.smallest_normal = self.tiny
        digits = len(str(1 << fraction)) - 1
        self.resolution = float(f"1e-{digits}")


class iinfo(_Limits):
    """The limits of an integer dtype."""

    def __init__(self, type: _C.dtype) -> None:
        if type not in _INTEGERS:
            raise TypeError(f"iinfo needs an integer dtype, not {type}; see finfo")
        super().__init__(type, _INTEGERS[type])
        self.min = 0 if type == _C.uint8 else -(1 << (self.bits - 1))
        self.max = self.min + (1 << self.bits) - 1
