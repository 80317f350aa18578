"""What each module of a model gave in one run. This runs inside a tenant, for `run --layers`."""

import math
from typing import Any

import pyinterp
from pyinterp import Tensor
from pyinterp._dispatch.modules import module_stack
from pyinterp._tenants import inside

# A module's path, how often it was called before, and "" for its result. Or, in place of "", a
# module inside it, for the value that its own code had reached when it called that one.
type Call = tuple[str, int, str]
type Values = dict[Call, tuple[str, Tensor]]  # each one's class and result, in the order they end
type Oddity = tuple[Call, str, str]  # where, from which operator, and "NaN" or "infinity"


def record(arguments: dict[str, Any]) -> tuple[Values, list[Oddity]]:
    """Run the model. Each module call has at most one NaN and one infinity listed, its first."""
    with _Recorder() as recorder:
        inside.forward(arguments)
    recorder.move_to([])
    return recorder.values, [(call, op, kind) for (call, kind), op in recorder.oddities.items()]


class _Recorder(pyinterp.TorchDispatchMode):
    """A module's result is the last floating-point tensor that an operator inside it gave.

    Modules are compared, and not operators, because an override changes which operators run.
    """

    def __init__(self) -> None:
        self.values: Values = {}
        self.oddities: dict[tuple[Call, str], str] = {}
        self._open: list[tuple[str, str, int]] = []  # the modules around the last operator
        self._ended: dict[str, int] = {}
        self._last: Tensor | None = None
        self._last_depth = 0  # how many of the open modules were around the one that gave _last
        self._last_is_kept = True
        self._gives_new_values: dict[Any, bool] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.move_to([module for module in module_stack() if module[0]])
        result = op(*args, **(kwargs or {}))
        first = result[0] if isinstance(result, tuple | list) and result else result
        if isinstance(first, Tensor) and first.dtype.is_floating_point and not first.is_frozen:
            self._last, self._last_depth, self._last_is_kept = first, len(self._open), False
            self._look_for_oddities(op, first)
        return result

    def move_to(self, stack: list[tuple[str, str, int]]) -> None:
        copy = None
        while self._open != stack[: len(self._open)]:
            path, kind, _ = self._open.pop()
            call = self._call_of(path)
            self._ended[path] = call[1] + 1
            if self._last is not None and self._last_depth > len(self._open):
                # Before the next operator runs, which may write to it.
                copy = self._last.clone() if copy is None else copy
                self.values[call] = kind, copy
                self._last_depth, self._last_is_kept = len(self._open), True
        if len(stack) > len(self._open) and self._last is not None and not self._last_is_kept:
            # Or a difference that arose here would be put down to the module that comes next.
            path, kind, _ = self._open[-1] if self._open else ("", "", 0)
            call = path, self._ended.get(path, 0), stack[len(self._open)][0]
            self.values.setdefault(call, (kind, self._last.clone()))
            self._last_is_kept = True
        self._open = stack

    def _call_of(self, path: str) -> Call:
        return path, self._ended.get(path, 0), ""

    def _look_for_oddities(self, op: Any, tensor: Tensor) -> None:
        if op not in self._gives_new_values:
            self._gives_new_values[op] = not op.is_view and "empty" not in op.name()
        if not self._gives_new_values[op] or not tensor.numel():
            return
        # Not isfinite: it is a composite, and would reach the tenant's own overrides of abs and eq.
        extremes = [each.item() for each in pyinterp.ops.aten.aminmax(tensor)]
        if not all(map(math.isfinite, extremes)):
            call = self._call_of(self._open[-1][0] if self._open else "")
            kind = "NaN" if any(map(math.isnan, extremes)) else "infinity"
            self.oddities.setdefault((call, kind), op.name())
