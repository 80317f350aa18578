"""List an exported program's inputs, outputs and operators.

It runs the program once, on inputs of the exported shapes, to see which operators the composites
call. The exit code is 1 if the program needs operators that pyinterp lacks.
"""

import argparse
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import pyinterp
from pyinterp._errors import UsageError
from pyinterp._program import Port
from pyinterp._program.description import map_leaves
from pyinterp._program.folder import PROGRAM, read_manifest
from pyinterp._program.tracer import AUTOGRAD_KEYS
from pyinterp._tenants.model_cache import exported, model_path
from pyinterp.cli._shared import print_table

HOW_TO_SUPPLY = """\
Supply each in a tenant's file, or for all tenants with Library(..., scope="process"):

    library = pyinterp.library.Library("{namespace}", "FRAGMENT")
    library.define("{name}(Tensor x) -> Tensor")  # the schema that PyTorch has for it
    library.impl("{name}", function, "CPU")

Or let PyTorch run them, with --host-torch or pyinterp.host_torch()."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a .pt2 file from torch.export.save, a model's folder, or its name",
    )
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--code", action="store_true", help="print the graph as Python instead")
    instead.add_argument(
        "--modules",
        action="store_true",
        help="list the modules instead, with what an override of each takes and gives",
    )


def main(args: argparse.Namespace) -> int:
    try:
        path = exported(model_path(args.model))
        if path.is_dir():
            read_manifest(path)
            path /= PROGRAM
        program = pyinterp.load_program(path)
    except (ValueError, RuntimeError, MemoryError) as error:
        raise UsageError(str(error)) from None
    if args.code:
        print(program.code, end="")
        return 0
    if args.modules:
        _print_modules(program)
        return 0

    for title, ports in (("input", program.inputs), ("output", program.outputs)):
        _print_ports(title, ports)
    weights = program.weights
    state = [weights.pop(name) for name in program.state_names]
    print(_total(weights.values(), "weights"))
    if state:
        print(_total(state, "tensors of state"), "at most in each instance")
    print()

    missing, inner, failure = program.missing_operators(), InnerCalls(), None
    if not missing:
        try:
            inner.run(program)
        except (LookupError, MemoryError, RuntimeError, TypeError, ValueError) as error:
            failure = error
    _print_operators(program.operators, inner, missing)
    if failure:
        print(f"\nInner calls may be incomplete, as a run on inputs of ones failed: {failure}")
    if missing:
        namespace, name = missing[0].split("::")
        print(f"\nMissing: {', '.join(missing)}")
        print(HOW_TO_SUPPLY.format(namespace=namespace, name=name))
    return int(bool(missing))


class InnerCalls(pyinterp.TorchDispatchMode):
    """Counts the calls that operators make to other operators."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()
        self.callers: dict[str, set[str]] = {}
        self._stack: list[str] = []

    def run(self, program: pyinterp.Program) -> None:
        examples = {
            port["value"]: pyinterp.ones(port["example"], dtype=port["dtype"])
            if port["dtype"]
            else port["example"]
            for port in program._part("inputs")
        }
        inputs = map_leaves(lambda leaf: examples.get(leaf, leaf), program._part("parameters"))
        with pyinterp.exclude_keys(*AUTOGRAD_KEYS), self:
            program.instantiate()(**inputs)

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if self._stack:
            self.counts[op.name()] += 1
            self.callers.setdefault(op.name(), set()).add(self._stack[0])
        self._stack.append(op.name())
        try:
            with self:  # Go past this mode for this call only, so that it sees those inside.
                return op.redispatch(pyinterp.DispatchKeySet("CPU"), *args, **(kwargs or {}))
        finally:
            self._stack.pop()


def _total(tensors: Iterable[pyinterp.Tensor], kind: str) -> str:
    distinct = {tensor.data_ptr(): tensor for tensor in tensors}.values()
    size = sum(math.prod(tensor.shape) * tensor.dtype.itemsize for tensor in distinct)
    return f"{len(distinct)} {kind}, {size / 1e6:.1f} MB"


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)


def _print_modules(program: pyinterp.Program) -> None:
    if not program.modules:
        print("The program records no modules.")
        return
    rows = [["module", "class", "inputs -> outputs"]]
    for module in program.modules:
        flow = f"({', '.join(module.inputs)}) -> {', '.join(module.outputs) or 'nothing'}"
        if module.obstacle:
            flow = f"cannot be overridden: {module.obstacle}"
        row = [module.path or "(the model)", module.type.rpartition(".")[2], flow]
        rows.append([_printable(cell) for cell in row])
    print_table(rows)


def _print_ports(title: str, ports: Sequence[Port]) -> None:
    rows = [[title, "dtype", "shape"]]
    for port in ports:
        dtype = str(port.dtype).removeprefix("pyinterp.") if port.dtype else "not a tensor"
        shape = f"({', '.join(map(str, port.shape))})" if port.dtype else ""
        rows.append([_printable(port.name), dtype, shape])
    print_table(rows)
    print()


def _print_operators(nodes: dict[str, int], inner: InnerCalls, missing: list[str]) -> None:
    rows = [["operator", "nodes", "inner calls", ""]]
    for name in sorted({*nodes, *inner.counts}):
        note = "MISSING" if name in missing else ""
        if name not in nodes:
            note = f"only inside {', '.join(sorted(inner.callers[name]))}"
        rows.append([name, str(nodes.get(name, "")), str(inner.counts.get(name, "")), note])
    print_table(rows)
