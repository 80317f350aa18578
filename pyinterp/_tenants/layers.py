"""What each module of a model gave in one run. This runs inside a tenant, for `run --layers`."""

import glob
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, TypeGuard

import pyinterp
from pyinterp import Program, Tensor
from pyinterp._dispatch.modules import module_stack
from pyinterp._tenants import inside

# A module's path, how often it was called before, and "" for its result. Or, in place of "", a
# module inside it, for the value that its own code had reached when it called that one.
type Call = tuple[str, int, str]
type Values = dict[Call, tuple[str, Tensor]]  # each one's class and result, in the order they end
type Oddity = tuple[Call, str, str]  # where, from what, and "NaN" or "infinity"


def record(arguments: dict[str, Any]) -> tuple[Values, list[Oddity], dict[str, Tensor]]:
    """Run the model, and give its outputs last.

    Each module call has at most one NaN and one infinity listed, its first.
    """
    recorder = _Recorder()
    replaced = [each for each in pyinterp.registrations() if each.kind == "module"]
    model = pyinterp.current_tenant().model
    program = model.program if model else None
    with ExitStack() as stack:
        for each in replaced:
            where, types = each.where or None, each.types or None
            stack.enter_context(pyinterp.override_module(where, recorder.replaced, type=types))
        if program and (positions := _new_state_positions(program)):
            ended = partial(recorder.in_program, positions)
            stack.enter_context(pyinterp.override_module(list(map(glob.escape, positions)), ended))
        with recorder:
            outputs = inside.forward(arguments)
    recorder.move_to([])
    oddities = [(call, op, kind) for (call, kind), op in recorder.oddities.items()]
    return recorder.values, oddities, {name: each.clone() for name, each in outputs.items()}


def _new_state_positions(program: Program) -> dict[str, list[int]]:
    """For each module that can be overridden, which of its outputs are new values of the state.

    A decomposed graph makes those in the module, and copies them to the state at its end.
    """
    copied = {
        node["args"][1]
        for node in program._part("nodes")
        if node["target"] == "aten::copy_" and node["results"] is None
    }
    modules = [module for module in program.modules if module.path]
    return {
        module.path: [i for i, name in enumerate(module.outputs) if name.encode() in copied]
        for module in modules
        if not module.obstacle
    }


def _outputs(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple | list) else [result]


def _odd_kinds(values: Iterable[object]) -> set[str]:
    """For each tensor, "NaN" if it has one, or else "infinity" if it has that."""
    kinds = set()
    for tensor in values:
        if not _is_measured(tensor) or not tensor.numel():
            continue
        real = pyinterp.view_as_real(tensor) if tensor.dtype.is_complex else tensor
        # Not isfinite: it is a composite, and would reach the tenant's own overrides of abs and eq.
        extremes = [each.item() for each in pyinterp.ops.aten.aminmax(real)]
        if not all(map(math.isfinite, extremes)):
            kinds.add("NaN" if any(map(math.isnan, extremes)) else "infinity")
    return kinds


def _modules() -> list[tuple[str, str, int]]:
    return [module for module in module_stack() if module[0]]


def _is_measured(value: object) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and (value.dtype.is_floating_point or value.dtype.is_complex)


class _Recorder(pyinterp.TorchDispatchMode):
    """A module's result is its last float or complex output, where a program shows its outputs.

    Elsewhere it is the last such tensor that an operator inside it gave.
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
        self._is_paused = False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._is_paused:
            return op(*args, **(kwargs or {}))
        self.move_to(_modules())
        result = op(*args, **(kwargs or {}))
        first = result[0] if isinstance(result, tuple | list) and result else result
        if _is_measured(first) and not first.is_frozen:
            self._take(first)
            self._look_for_oddities(op, first)
        return result

    def in_program(
        self, new_state: dict[str, list[int]], base: Callable[..., Any], /, *inputs: Any
    ) -> Any:
        """Goes around a program's module, whose last operator may only have updated the state."""
        result = base(*inputs)
        outputs, skipped = _outputs(result), new_state[_modules()[-1][0]]
        others = [each for i, each in enumerate(outputs) if i not in skipped]
        if measured := list(filter(_is_measured, others)) or list(filter(_is_measured, outputs)):
            with self._paused():
                self.move_to(_modules())
                self._take(measured[-1])
        return result

    def replaced(self, base: Callable[..., Any], /, *inputs: Any, **named: Any) -> Any:
        """Goes around a module's override, whose result may come from no operator inside it."""
        given = [*inputs, *named.values()]
        with self._paused():
            known = _odd_kinds(given)
        results_before, oddities_before = self._results, len(self.oddities)
        result = base(*inputs, **named)
        if measured := list(filter(_is_measured, _outputs(result))):
            with self._paused():
                self.move_to(_modules())
                if self._results == results_before or any(measured[-1] is each for each in given):
                    self._take(measured[-1])
                known.update(kind for _, kind in list(self.oddities)[oddities_before:])
                self._note(_odd_kinds(measured) - known, "its override")
        return result

    @contextmanager
    def _paused(self) -> Iterator[None]:
        """Keeps the recorder's own operators from being taken for the model's."""
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def _take(self, tensor: Tensor) -> None:
        self._results += 1
        self._last, self._last_depth, self._last_is_kept = tensor, len(self._open), False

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
        if self._gives_new_values[op]:
            self._note(_odd_kinds([tensor]), op.name())

    def _note(self, kinds: set[str], source: str) -> None:
        call = self._call_of(self._open[-1][0] if self._open else "")
        for kind in sorted(kinds):
            self.oddities.setdefault((call, kind), source)
