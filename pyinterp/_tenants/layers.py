"""What each module of a model gave in one run. This runs inside a tenant, for `run --layers`."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeGuard

import pyinterp
from pyinterp import Tensor
from pyinterp._dispatch.modules import module_stack
from pyinterp._tenants import inside

# A module's path, how often it was called before, and "" for its result. Or, in place of "", a
# module inside it, for the value that its own code had reached when it called that one.
type Call = tuple[str, int, str]
type Values = dict[Call, tuple[str, Tensor]]  # each one's class and result, in the order they end
type Oddity = tuple[Call, str, str]  # where, from which operator, and "NaN" or "infinity"


def record(arguments: dict[str, Any]) -> tuple[Values, list[Oddity], dict[str, Tensor]]:
    """Run the model, and give its outputs last.

    Each module call has at most one NaN and one infinity listed, its first.
    """
    recorder = _Recorder()
    replaced = [each for each in pyinterp.registrations() if each.kind == "module"]
    with ExitStack() as stack:
        for each in replaced:
            where, types = each.where or None, each.types or None
            stack.enter_context(pyinterp.override_module(where, recorder.replaced, type=types))
        with recorder:
            outputs = inside.forward(arguments)
    recorder.move_to([])
    oddities = [(call, op, kind) for (call, kind), op in recorder.oddities.items()]
    return recorder.values, oddities, {name: each.clone() for name, each in outputs.items()}


def _is_measured(value: object) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and (value.dtype.is_floating_point or value.dtype.is_complex)


class _Recorder(pyinterp.TorchDispatchMode):
    """A module's result is the last float or complex tensor that an operator inside it gave.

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
        self._results = 0  # how many tensors have been _last
        self._gives_new_values: dict[Any, bool] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.move_to([module for module in module_stack() if module[0]])
        result = op(*args, **(kwargs or {}))
        first = result[0] if isinstance(result, tuple | list) and result else result
        if _is_measured(first) and not first.is_frozen:
            self._results += 1
            self._last, self._last_depth, self._last_is_kept = first, len(self._open), False
            self._look_for_oddities(op, first)
        return result

    def replaced(self, base: Callable[..., Any], /, *inputs: Any, **named: Any) -> Any:
        """Goes around a module's override, whose result may come from no operator inside it."""
        before = self._results
        result = base(*inputs, **named)
        outputs = result if isinstance(result, tuple | list) else [result]
        if measured := [each for each in outputs if _is_measured(each)]:
            is_input = any(measured[-1] is each for each in (*inputs, *named.values()))
            if is_input or self._results == before:
                measured[-1].clone()  # Now an operator inside the module has given it.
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
            self._gives_new_values[op] = not (
                op.is_view or "empty" in op.name() or op.name() == "aten::clone"
            )
        if not self._gives_new_values[op] or not tensor.numel():
            return
        if tensor.dtype.is_complex:
            tensor = pyinterp.view_as_real(tensor)
        # Not isfinite: it is a composite, and would reach the tenant's own overrides of abs and eq.
        extremes = [each.item() for each in pyinterp.ops.aten.aminmax(tensor)]
        if not all(map(math.isfinite, extremes)):
            call = self._call_of(self._open[-1][0] if self._open else "")
            kind = "NaN" if any(map(math.isnan, extremes)) else "infinity"
            self.oddities.setdefault((call, kind), op.name())
