"""What `run`, `table` and `serve` call inside a tenant. Each import here costs every tenant."""

import os
import sys
import time

import pyinterp

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import ModuleType
    from typing import Any

    type Tensors = dict[str, pyinterp.Tensor]
    type Calls = dict[tuple[str, str, str, bool], int]  # by operator, key, site and fallthrough

_model: Callable[..., object]
_output_names: Sequence[str] = ()
_reported: Calls = {}


def run_module(name: str, path: str, source: bytes) -> ModuleType:
    """Run a user's file as a module, which can import the files beside it."""
    module = sys.modules[name] = type(sys)(name)
    module.__file__ = path
    if os.path.dirname(path) not in sys.path:
        sys.path.insert(0, os.path.dirname(path))
    exec(compile(source, path, "exec"), vars(module))
    return module


def run_file(name: str, path: str, source: bytes) -> None:
    run_module(name, path, source)


def set_model(module: str | None, loaded: Any, output_names: Sequence[str]) -> None:
    """`loaded` is the weights for the `forward` of `module`, or else a Program."""
    global _model, _output_names
    _output_names = output_names
    if module is None:
        if missing := loaded.missing_operators():
            raise NotImplementedError(
                f"the model needs operators that this tenant lacks: {', '.join(missing)}. "
                "Define them in the tenant's file, with pyinterp.library."
            )
        _model = loaded
    else:
        function = sys.modules[module].forward
        _model = lambda **inputs: function(loaded, **inputs)  # noqa: E731


def forward(inputs: Tensors) -> tuple[Tensors, float, Calls]:
    """The named outputs, the seconds that they took, and the new calls of overrides."""
    start = time.perf_counter()
    result = _model(**inputs)
    seconds = time.perf_counter() - start
    return _named(result), seconds, new_calls()


def _named(result: object) -> Tensors:
    outputs: dict[Any, Any]
    if isinstance(result, dict):
        outputs = result
    else:
        values = result if isinstance(result, tuple | list) else [result]
        names = _output_names
        if len(names) != len(values):
            names = ["output"] if len(values) == 1 else [f"output_{i}" for i in range(len(values))]
        outputs = dict(zip(names, values, strict=True))
    for name, value in outputs.items():
        if not isinstance(name, str) or not isinstance(value, pyinterp.Tensor):
            raise TypeError(
                "forward must return a tensor, or a tuple, list or str-keyed dict of tensors; "
                f"output {name!r} is {type(value).__name__}"
            )
        if value.device.type != "cpu":
            raise TypeError(f"output {name!r} is on {value.device}; move it to the CPU")
    return outputs


def new_calls() -> Calls:
    """Every registration, with the number of its calls since this last ran."""
    global _reported
    totals: Calls = {}
    for registration in pyinterp.registrations():
        row = (registration.op, registration.key, registration.site, registration.fallthrough)
        totals[row] = totals.get(row, 0) + registration.calls
    before, _reported = _reported, totals
    return {row: max(calls - before.get(row, 0), 0) for row, calls in totals.items()}


def operators_run(inputs: Tensors) -> list[str]:
    """Run the model again and list the operators that it reaches, composites decomposed."""
    seen: dict[str, None] = {}

    class Recorder(pyinterp.TorchDispatchMode):
        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            seen[op.name()] = None
            return op(*args, **(kwargs or {}))

    with Recorder():
        _model(**inputs)
    return list(seen)


def table(op: str) -> dict[str, tuple[str, str]]:
    entries = pyinterp.dispatch_table(op).items()
    return {key: ("fallthrough" if e.fallthrough else e.source, e.site) for key, e in entries}
