"""A tensor's repr, laid out as PyTorch lays it out."""

from __future__ import annotations

import math

from .. import _C
from .._C import Tensor
from .._dispatch.modes import HiddenModes
from .._ops import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

_PROFILES: dict[str, dict[str, Any]] = {
    "default": {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80},
    "short": {"precision": 2, "threshold": 1000, "edgeitems": 2, "linewidth": 80},
    "full": {"precision": 4, "threshold": math.inf, "edgeitems": 3, "linewidth": 80},
}
_options = dict(_PROFILES["default"])


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Sets how this interpreter prints tensors."""
    if profile is not None:
        if profile not in _PROFILES:
            raise ValueError(f"profile must be one of {', '.join(_PROFILES)}, not {profile!r}")
        _options.update(_PROFILES[profile])
    given = zip(_PROFILES["default"], (precision, threshold, edgeitems, linewidth), strict=True)
    _options.update({name: value for name, value in given if value is not None}, sci_mode=sci_mode)


def __repr__(self: Tensor, *, tensor_contents: str | None = None) -> str:
    prefix = "tensor(" if type(self) is Tensor else f"{type(self).__name__}("
    device = str(self.device)
    notes = [] if device == "cpu" else [f"device={device!r}"]
    has_data = device != "meta" and not self._is_wrapper
    implied = [_C.float32]
    if device != "meta" and self.numel() and (has_data or tensor_contents is not None):
        implied += [_C.int64, _C.bool, _C.complex64]
        body = _elements(self, len(prefix)) if tensor_contents is None else tensor_contents
    else:
        body = tensor_contents or ("[]" if has_data else "...")
        if self.ndim != 1 or not has_data:
            notes.append(f"size={tuple(self.shape)}")
    if self.dtype not in implied:
        notes.append(f"dtype={self.dtype}")

    text = prefix + body
    column = len(text) - text.rfind("\n") + 1
    for note in notes:
        column += len(note) + 2
        if column > _options["linewidth"]:
            text += f",\n{' ' * len(prefix)}{note}"
            column = len(prefix) + len(note)
        else:
            text += f", {note}"
    return text + ")"


def _elements(tensor: Tensor, indent: int) -> str:
    with HiddenModes():  # Printing is no part of the computation, for a trace or any other mode.
        values = _shown(tensor.as_subclass(Tensor), tensor.numel())
    formatter = _complex_formatter if tensor.is_complex() else _formatter
    return _block(values, tensor.ndim, indent, *formatter(list(_leaves(values))))


def _shown(tensor: Tensor, total: int) -> Any:
    """The values to print, as nested lists with `...` in place of those left out."""
    edge = _options["edgeitems"]
    if total <= _options["threshold"] or all(size <= 2 * edge for size in tensor.shape):
        return tensor.tolist()
    size = len(tensor)
    rows = range(size) if size <= 2 * edge else [*range(edge), None, *range(size - edge, size)]
    return [... if i is None else _shown(ops.aten.select.int(tensor, 0, i), total) for i in rows]


def _leaves(values: Any) -> Iterator[Any]:
    if isinstance(values, list):
        for item in values:
            yield from _leaves(item)
    elif values is not ...:
        yield values


def _formatter(values: list[Any]) -> tuple[Callable[[Any], str], int]:
    """One way to write all the values, and the width of a column."""
    if not values or not isinstance(values[0], float):
        width = max((len(str(value)) for value in values), default=1)
        return lambda value: str(value).rjust(width), width

    ordinary = [value for value in values if value and math.isfinite(value)]
    whole = all(value.is_integer() for value in ordinary)
    scientific = _options.get("sci_mode")
    if scientific is None and ordinary:
        low, high = min(map(abs, ordinary)), max(map(abs, ordinary))
        scientific = high / low > 1000 or high > 1e8 or low < 1e-4
    precision = _options["precision"]
    spec = f".{precision}e" if scientific else "#.0f" if whole else f".{precision}f"

    width = max((len(format(value, spec)) for value in ordinary), default=1)
    return lambda value: format(value, spec).rjust(width), width


def _complex_formatter(values: list[complex]) -> tuple[Callable[[Any], str], int]:
    write_real, real_width = _formatter([value.real for value in values])
    write_imag, imag_width = _formatter([value.imag for value in values])

    def write(value: complex) -> str:
        imag = write_imag(value.imag).lstrip()
        return f"{write_real(value.real)}{'' if imag.startswith('-') else '+'}{imag}j"

    return write, real_width + imag_width + 1


def _block(values: Any, ndim: int, indent: int, write: Callable[[Any], str], width: int) -> str:
    if ndim == 0:
        return write(values)
    if ndim == 1:
        cells = [" ..." if value is ... else write(value) for value in values]
        count = max(1, (_options["linewidth"] - indent) // (width + 2))
        lines = [", ".join(cells[i : i + count]) for i in range(0, len(cells), count)]
    else:
        lines = [
            "..." if row is ... else _block(row, ndim - 1, indent + 1, write, width)
            for row in values
        ]
    separator = "," + "\n" * max(1, ndim - 1) + " " * (indent + 1)
    return f"[{separator.join(lines)}]"
