"""Methods, and functions of the same name, that are more than one operator call."""

from __future__ import annotations

from .. import _C
from .._C import Tensor
from .._ops import ops
from .keywords import refuse_gradients

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Any

aten = ops.aten


T = property(aten.numpy_T.default, doc="A view with the dimensions in reverse order.")
mT = property(aten.mT.default, doc="A view with the last two dimensions swapped.")
is_cpu = property(lambda self: self.device.type == "cpu")
is_meta = property(lambda self: self.device.type == "meta")
itemsize = property(Tensor.element_size)
nbytes = property(lambda self: self.numel() * self.element_size())
nelement = Tensor.numel
ndimension = Tensor.dim


def _layout_of(tensor: Tensor) -> tuple[object, ...]:
    return tensor.data_ptr(), tensor.dtype, tensor.device, tensor.shape, tensor.stride()


def _set_data(self: Tensor, value: Tensor) -> None:
    # `x.data += 1` writes in place, and then assigns the view that it wrote through.
    if not isinstance(value, Tensor) or _layout_of(value) != _layout_of(self):
        raise RuntimeError("a tensor's data cannot be replaced; write to it with `x.copy_(y)`")


def _part(view: _C.OpOverload) -> property:
    def assign(self: Tensor, value: Tensor | complex) -> None:
        aten.copy_(view(self), value)

    return property(view, assign)


data = property(aten.detach.default, _set_data)
real = _part(aten.real.default)
imag = _part(aten.imag.default)
requires_grad = property(lambda _: False, lambda _, wanted: refuse_gradients(wanted))


def is_floating_point(input: Tensor) -> bool:
    return input.dtype.is_floating_point


def is_complex(input: Tensor) -> bool:
    return input.dtype.is_complex


def requires_grad_(self: Tensor, requires_grad: bool = True) -> Tensor:
    refuse_gradients(requires_grad)
    return self


def where(self: Tensor, condition: Tensor, other: Tensor | float) -> Tensor:
    result: Tensor = aten.where(condition, self, other)
    return result


def split(self: Tensor, split_size: int | Sequence[int], dim: int = 0) -> Sequence[Tensor]:
    op = aten.split_with_sizes if isinstance(split_size, (list, tuple)) else aten.split.Tensor
    return tuple(op(self, split_size, dim))


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    if not as_tuple:
        return aten.nonzero(input)
    return tuple(aten.unbind(aten.nonzero(input if input.ndim else aten.unsqueeze(input, 0)), 1))


def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    dtype: _C.dtype | None = None,
) -> Tensor:
    if isinstance(p, str) and p != "fro":
        raise RuntimeError(f"norm takes a number or 'fro' for p, not {p!r}")
    order = 2 if p in ("fro", None) else p
    result: Tensor = aten.linalg_vector_norm(input, order, dim, keepdim, dtype=dtype)
    return result


def _asked_for(results: Sequence[Tensor], return_inverse: bool, return_counts: bool) -> Any:
    values, inverse, counts = results
    extras = [inverse] * return_inverse + [counts] * return_counts
    return (values, *extras) if extras else values


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    if dim is None:
        results = aten._unique2(input, sorted, return_inverse, return_counts)
    else:
        results = aten.unique_dim(input, dim, sorted, return_inverse, return_counts)
    return _asked_for(results, return_inverse, return_counts)


def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    results = aten.unique_consecutive(input, return_inverse, return_counts, dim)
    return _asked_for(results, return_inverse, return_counts)


def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    framing = n_fft, hop_length, win_length, window, center, pad_mode
    result: Tensor = aten.stft.center(
        input, *framing, normalized, onesided, return_complex, align_to_window
    )
    return result


def __iter__(self: Tensor) -> Iterator[Tensor]:
    if not self.ndim:
        raise TypeError("iteration over a 0-d tensor")
    return iter(self.unbind())


def __reversed__(self: Tensor) -> Tensor:
    return self.flip(0) if self.ndim else self


def __contains__(self: Tensor, element: Tensor | float) -> bool:
    return bool(aten.any(self.eq(element)))


def __bool__(self: Tensor) -> bool:
    if self.numel() != 1:
        raise RuntimeError(
            f"the truth of a tensor with {self.numel()} elements is ambiguous; use any() or all()"
        )
    return bool(self.item())


def _only_element(self: Tensor) -> float:
    if self.numel() != 1:
        raise ValueError(f"a tensor with {self.numel()} elements is not a number")
    return self.item()


def __int__(self: Tensor) -> int:
    return int(_only_element(self))


def __float__(self: Tensor) -> float:
    return float(_only_element(self))


def __complex__(self: Tensor) -> complex:
    return complex(_only_element(self))


def __index__(self: Tensor) -> int:
    if self.numel() != 1 or self.dtype.is_floating_point or self.dtype.is_complex:
        raise TypeError("only an integer tensor with one element can be used as an index")
    return int(self.item())


def __format__(self: Tensor, spec: str) -> str:
    if self.ndim == 0 and type(self) is Tensor and str(self.device) != "meta":
        return format(self.item(), spec)
    return object.__format__(self, spec)
