"""Scoped, `after`, module and native overrides, which come and go while one program is shared.

Each writer predicts its own results from its own registrations, in a model written in Python and
in the program traced from it. Every handler appends one digit to its result, so the answer spells
out which ran, and in what order.
"""

import pyinterp
from scenarios.signing import Checker, neg, numbers, signed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from scenarios.driver import Run, Step, Tenant
    from scenarios.signing import Tally

    # The kind, the pattern, and the digit.
    type Entry = tuple[str, str | None, int]

LEAVES = ("a.left", "a.right", "b.left")
# What each pattern covers, and of those, what it names exactly.
COVERS = {None: LEAVES, "a": LEAVES[:2], "*.left": LEAVES[::2], "b.left": LEAVES[2:], "c": ()}
NAMES = {"*.left": LEAVES[::2], "b.left": LEAVES[2:], "c": ()}
KINDS = ("override", "native", "after", "module")
NATIVE_DIGIT = 9
START = -1.0

SOURCE = """
using namespace pyinterp;
Tensor neg(const Tensor& x) {
  const Tensor result = Tensor::empty({}, DType::Float64);
  *result.mutable_data<double>() = call_underneath(x).item().to<double>() * 10 + 9;
  return result;
}
PYINTERP_LIBRARY_IMPL(aten, OverrideCPU, m) { m.impl("neg", neg); }
"""


def model(x: pyinterp.Tensor) -> list[pyinterp.Tensor]:
    results = []
    for path in LEAVES:
        outer, inner = path.split(".")
        with pyinterp.module_scope(outer):
            results.append(pyinterp.module_scope(inner)(neg)(x))
    return results


def predict(entries: list[Entry]) -> list[float]:
    """`entries` is oldest first. Kernels run first, then hooks, then module overrides."""
    results = []
    for leaf in LEAVES:
        value = -START
        for kinds in (("override", "native"), ("after",), ("module",)):
            for kind, pattern, digit in entries:
                reach: Any = NAMES if kind == "module" else COVERS
                if kind in kinds and leaf in reach[pattern]:
                    value = value * 10 + digit
        results.append(value)
    return results


def register(entry: Entry, library: str) -> Any:
    kind, pattern, digit = entry

    def extend(result: Any) -> pyinterp.Tensor:
        return signed(result.tolist() * 10 + digit)

    if kind == "native":
        return pyinterp.ops.load_library(library, scope="interpreter", where=pattern)
    if kind == "after":
        return pyinterp.after(neg, lambda result, x: extend(result), where=pattern)
    if kind == "module":
        return pyinterp.override_module(pattern, lambda base, x: extend(base(x)))
    return pyinterp.override(neg, lambda base, x: extend(base(x)), where=pattern)


def verify(check: Checker, program: Any, entries: list[Entry], count: int) -> None:
    x, expected = signed(START), predict(entries)
    for _ in range(count):
        for name, function in (("the model", model), ("the program", program)):
            check.equal(name, [each.tolist() for each in function(x)], expected)


def write(program: Any, library: str, seed: int) -> Tally:
    check, rng = Checker(), numbers(seed)
    live: dict[Entry, Any] = {}
    with pyinterp.profile() if next(rng) % 4 == 0 else pyinterp.no_grad():
        for _ in range(10):
            kind = KINDS[next(rng) % len(KINDS)]
            patterns = list(NAMES if kind == "module" else COVERS)
            digit = NATIVE_DIGIT if kind == "native" else 1 + next(rng) % 8
            entry = kind, patterns[next(rng) % len(patterns)], digit
            if entry not in live:
                live[entry] = register(entry, library)
            verify(check, program, list(live), 5)
            if next(rng) % 3 == 0:
                live.pop(list(live)[next(rng) % len(live)]).remove()
    while live:
        live.pop(list(live)[next(rng) % len(live)]).remove()
        verify(check, program, list(live), 2)
    return check.tally()


def stand_by(program: Any) -> Tally:
    check = Checker()
    verify(check, program, [], 200)
    check.equal("a bystander's registrations", pyinterp.registrations(), [])
    return check.tally()


def start(run: Run, interpreters: int) -> None:
    from pyinterp.utils.cpp_extension import load_inline

    with load_inline("stress_module_scopes", SOURCE, extra_cflags=["-O0"]) as kernels:
        library = kernels.source
    run.report()
    program = pyinterp.trace_program(model, signed(START))

    def writer(tenant: Tenant) -> Step:
        call = tenant.interpreter.call
        return lambda rng, check: check.add(call(write, program, library, rng.getrandbits(64)))

    def bystander(tenant: Tenant) -> Step:
        return lambda rng, check: check.add(tenant.interpreter.call(stand_by, program))

    for index, tenant in enumerate(run.tenants(interpreters, signing=False)):
        run.spawn(bystander(tenant) if index % 3 == 2 else writer(tenant))
