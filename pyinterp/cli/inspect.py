"""List an exported program's inputs, outputs and operators.

It runs the program once, on inputs of the exported shapes, to see which operators the composites
call. The exit code is 1 if the program needs operators that pyinterp lacks.
"""

import argparse
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pyinterp
from pyinterp._program import Port
from pyinterp._program.description import map_leaves
from pyinterp._program.tracer import AUTOGRAD_KEYS
from pyinterp._tenants.model import UsageError
from pyinterp.cli._shared import print_table

HOW_TO_SUPPLY = """\
Supply each in a tenant's file, or for all tenants with Library(..., scope="process"):

    library = pyinterp.library.Library("{namespace}", "FRAGMENT")
    library.define("{name}(Tensor x) -> Tensor")  # the schema that PyTorch has for it
    library.impl("{name}", function, "CPU")"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a .pt2 file from torch.export.save")
    parser.add_argument("--code", action="store_true", help="print the graph as Python instead")


def main(args: argparse.Namespace) -> int:
    try:
        program = pyinterp.load_program(args.model)
    except (ValueError, RuntimeError, MemoryError) as error:
        raise UsageError(str(error)) from None
    if args.code:
        print(program.code, end="")
        return 0

    for title, ports in (("input", program.inputs), ("output", program.outputs)):
        _print_ports(title, ports)
    weights = {tensor.data_ptr(): tensor for tensor in program.weights.values()}.values()
    size = sum(math.prod(tensor.shape) * tensor.dtype.itemsize for tensor in weights)
    print(f"{len(weights)} weights, {size / 1e6:.1f} MB\n")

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
            program(**inputs)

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


def _print_ports(title: str, ports: Sequence[Port]) -> None:
    rows = [[title, "dtype", "shape"]]
    for port in ports:
        dtype = str(port.dtype).removeprefix("pyinterp.") if port.dtype else "not a tensor"
        shape = f"({', '.join(map(str, port.shape))})" if port.dtype else ""
        rows.append([port.name if port.name.isprintable() else repr(port.name), dtype, shape])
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
