"""What `run` and `table` ask of a tenant, beyond its outputs. These run inside it."""

import time
from typing import Any

import pyinterp
from pyinterp import Tensor
from pyinterp._dispatch.modules import module_stack
from pyinterp._tenants import inside


def timed_forward(arguments: dict[str, Any]) -> tuple[dict[str, Tensor], float]:
    start = time.perf_counter()
    outputs = inside.forward(arguments)
    return outputs, time.perf_counter() - start


def operators_run(arguments: dict[str, Any]) -> dict[str, list[str]]:
    """Run the model and give the operators that it reaches, composites decomposed.

    Each has the paths of all the modules that were around it.
    """
    seen: dict[str, set[str]] = {}

    class Recorder(pyinterp.TorchDispatchMode):
        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            seen.setdefault(op.name(), set()).update(path for path, _, _ in module_stack())
            return op(*args, **(kwargs or {}))

    with Recorder():
        inside.forward(arguments)
    return {name: list(paths) for name, paths in seen.items()}


def table(op: str) -> dict[str, tuple[str, str]]:
    entries = pyinterp.dispatch_table(op).items()
    return {key: ("fallthrough" if e.fallthrough else e.source, e.site) for key, e in entries}


def profile(arguments: dict[str, Any]) -> str:
    with pyinterp.profile() as recorded:
        inside.forward(arguments)
    return f"{recorded.table('operator', 10)}\n\n{recorded.table('module', 10)}"
