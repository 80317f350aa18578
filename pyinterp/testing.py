"""Assertions on tensors, as in torch.testing."""

from __future__ import annotations

import cmath
import math

from . import _C
from ._C import Tensor
from ._tensor.conversion import as_tensor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

__all__ = ["assert_close"]

# (rtol, atol). Other dtypes must match exactly.
_TOLERANCES = {
    _C.float16: (1e-3, 1e-5),
    _C.bfloat16: (1.6e-2, 1e-5),
    _C.float32: (1.3e-6, 1e-5),
    _C.float64: (1e-7, 1e-7),
    _C.complex64: (1.3e-6, 1e-5),
}


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raises AssertionError unless |actual - expected| <= atol + rtol * |expected| everywhere.

    It takes tensors, arrays and numbers, and lists, tuples and dicts of them. The arithmetic is
    Python's, so an override of an operator cannot change the verdict on itself.
    """
    __tracebackhide__ = True
    if (rtol is None) != (atol is None):
        raise ValueError("give both rtol and atol, or neither")
    checked = ["shape"] + ["device"] * check_device + ["dtype"] * check_dtype
    try:
        for where, a, b in _pairs(actual, expected, ""):
            for name in checked:
                _require_equal(name, getattr(a, name), getattr(b, name), where)
            if check_stride:
                _require_equal("stride", a.stride(), b.stride(), where)
            loosest = max(_TOLERANCES.get(t.dtype, (0.0, 0.0)) for t in (a, b))
            limits = loosest if rtol is None or atol is None else (rtol, atol)
            _compare_values(a, b, *limits, equal_nan, where)
    except AssertionError as error:
        text = str(error) if msg is None else msg if isinstance(msg, str) else msg(str(error))
        raise AssertionError(text) from None


def _require_equal(name: str, actual: object, expected: object, where: str) -> None:
    if actual != expected:
        raise AssertionError(f"actual{where} has {name} {actual}; expected {expected}")


def _pairs(actual: Any, expected: Any, where: str) -> Iterator[tuple[str, Tensor, Tensor]]:
    if isinstance(actual, dict) and isinstance(expected, dict):
        _require_equal("keys", set(actual), set(expected), where)
        for key in expected:
            yield from _pairs(actual[key], expected[key], f"{where}[{key!r}]")
    elif isinstance(actual, (list, tuple)) and isinstance(expected, (list, tuple)):
        _require_equal("length", len(actual), len(expected), where)
        for i, (a, b) in enumerate(zip(actual, expected, strict=True)):
            yield from _pairs(a, b, f"{where}[{i}]")
    elif isinstance(actual, (int, float)) and isinstance(expected, (int, float)):
        dtype = _C.int64 if isinstance(actual + expected, int) else _C.float64
        yield where, _C.tensor(actual, dtype), _C.tensor(expected, dtype)
    elif hasattr(actual, "shape") and hasattr(expected, "shape"):
        yield where, as_tensor(actual), as_tensor(expected)
    elif actual is not None or expected is not None:
        raise TypeError(
            f"cannot compare a {type(actual).__name__} with a {type(expected).__name__}"
        )


def _elements(tensor: Tensor) -> list[Any]:
    values: list[Any] = [tensor.cpu().tolist()]
    for _ in range(tensor.ndim):
        values = [item for row in values for item in row]
    return values


def _compare_values(
    actual: Tensor, expected: Tensor, rtol: float, atol: float, equal_nan: bool, where: str
) -> None:
    if "meta" in (str(actual.device), str(expected.device)):
        return
    wrong = []
    for flat, (a, b) in enumerate(zip(_elements(actual), _elements(expected), strict=True)):
        if a == b or (equal_nan and cmath.isnan(a) and cmath.isnan(b)):
            continue
        gap = abs(a - b)
        if not (math.isfinite(gap) and gap <= atol + rtol * abs(b)):
            wrong.append((math.inf if math.isnan(gap) else gap, flat, a, b))
    if not wrong:
        return
    _, flat, a, b = max(wrong, key=lambda entry: entry[0])
    index: tuple[int, ...] = ()
    for size in reversed(actual.shape):
        flat, position = divmod(flat, size)
        index = (position, *index)
    raise AssertionError(
        f"actual{where} is not close to expected: {len(wrong)} of {actual.numel()} elements differ "
        f"by more than rtol={rtol}, atol={atol}. The worst is at {index}: {a} against {b}"
    )
