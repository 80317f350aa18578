"""Running a model in several tenants at once, and reporting how each differs from the base."""

import difflib
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pyinterp import Interpreter, Tensor
from pyinterp._tenants import tenant_side
from pyinterp._tenants.model import Model, Source
from pyinterp._tenants.tenant import explain, read_overrides, setup_calls
from pyinterp._tensor.arrays import to_numpy
from pyinterp.cli._shared import print_table, short_site

# Operators that do the same job under names that do not look alike.
_FAMILIES = (
    {"addmm", "baddbmm", "bmm", "linear", "matmul", "mm"},
    {"softmax", "safe_softmax", "scaled_dot_product_attention"},
    {"gelu", "relu", "silu"},
)


@dataclass
class Outcome:
    outputs: dict[str, Tensor] = field(default_factory=dict)
    seconds: float = 0
    calls: dict[tuple[str, str, str, bool], int] = field(default_factory=dict)
    error: BaseException | None = None


def run_together(
    model: Model, inputs: Mapping[str, Tensor], tenants: Mapping[str, Source | None]
) -> dict[str, Outcome]:
    """Set up every tenant, then run them all at the same time. One's failure stops no other."""
    outcomes = {name: Outcome() for name in tenants}
    with ExitStack() as stack:
        ready = {}
        for name, overrides in tenants.items():
            interpreter = stack.enter_context(Interpreter(name=name))
            for call in (*setup_calls(model, overrides), (tenant_side.new_calls,)):
                if error := interpreter.submit(*call).exception():
                    outcomes[name].error = error
                    break
            else:
                ready[name] = interpreter
        futures = {
            name: interpreter.submit(tenant_side.forward, _copies(inputs))
            for name, interpreter in ready.items()
        }
        for name, future in futures.items():
            error = future.exception()
            outcomes[name] = Outcome(error=error) if error else Outcome(*future.result())
    return outcomes


def _copies(inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A model may write to its inputs, and no other tenant must see that."""
    return {name: tensor.clone() for name, tensor in inputs.items()}


def compare(
    model: Model, inputs: Mapping[str, Tensor], files: Mapping[str, Path | None]
) -> dict[str, Outcome]:
    """Run the base alone, then the tenants, and print the report."""
    tenants = {name: read_overrides(file) for name, file in files.items()}
    base = run_together(model, inputs, {"base": None})["base"]
    outcomes = run_together(model, inputs, tenants)

    rows = [("tenant", "overrides (calls)", "time", "max |difference|")]
    for name, outcome in outcomes.items():
        if outcome.error:
            rows.append((name, f"FAILED: {type(outcome.error).__name__}", "-", "-"))
            continue
        difference = "-" if base.error else largest_difference(base.outputs, outcome.outputs)
        rows.append((name, _overrides(outcome), f"{outcome.seconds * 1e3:.1f} ms", difference))
    print_table(rows)

    if not all(outcome.error for outcome in outcomes.values()) and base.error:
        _warn(f"there is no base result: with no overrides, the model raises {base.error!r}")
    _warn_of_idle_overrides(model, inputs, outcomes, base_runs=not base.error)
    for name, outcome in outcomes.items():
        if outcome.error:
            print(f"\ntenant {name} failed:\n{explain(outcome.error)}", file=sys.stderr)
    return outcomes


def _overrides(outcome: Outcome) -> str:
    counts, skips = Counter[str](), []
    for (op, key, _, fallthrough), calls in outcome.calls.items():
        if fallthrough:
            skips.append(f"{op} (skips {key})")
        else:
            counts[op] += calls
    return ", ".join([*(f"{op} ({calls})" for op, calls in counts.items()), *skips]) or "none"


def largest_difference(base: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> str:
    if base.keys() != outputs.keys():
        return f"outputs {list(outputs)}, not {list(base)}"
    largest = np.float64(0)
    for name, tensor in outputs.items():
        expected, got = to_numpy(base[name]), to_numpy(tensor)
        if expected.shape != got.shape:
            return f"{name} has shape {got.shape}, not {expected.shape}"
        differs = (expected != got) & ~(np.isnan(expected) & np.isnan(got))
        gaps = np.abs(expected[differs].astype(np.longdouble) - got[differs])
        largest = np.maximum(largest, gaps.max(initial=0))  # A new NaN shows as nan.
    return f"{float(largest):.3g}"


def _warn_of_idle_overrides(
    model: Model, inputs: Mapping[str, Tensor], outcomes: Mapping[str, Outcome], base_runs: bool
) -> None:
    idle = [
        (name, op, site)
        for name, outcome in outcomes.items()
        for (op, key, site, fallthrough), calls in outcome.calls.items()
        # A fallthrough is never called, and a shape function has no part in a run on data.
        if not (calls or fallthrough or "Meta" in key)
    ]
    ran = []
    if idle and base_runs:
        with Interpreter(name="base") as base:
            for call in setup_calls(model, None):
                base.call(*call)
            ran = base.call(tenant_side.operators_run, _copies(inputs))
    for name, op, site in idle:
        related = ", ".join(related_operators(op, ran))
        hint = f"; the model does run {related}" if related else ""
        _warn(f"tenant {name}: the override of {op} at {short_site(site)} never fired{hint}")


def related_operators(op: str, ran: Iterable[str]) -> list[str]:
    """Those of `ran` that someone who overrode `op` may have meant, from the closest kind."""

    def stem(name: str) -> str:
        return name.rpartition("::")[2].partition(".")[0].strip("_").removeprefix("native_")

    others = [name for name in ran if name != op]
    family = {member for family in _FAMILIES if stem(op) in family for member in family}
    alike = difflib.get_close_matches(stem(op), set(map(stem, others)), cutoff=0.7)
    for stems in ([stem(op)], family, alike):
        if found := [name for name in others if stem(name) in stems]:
            return found
    return []


def _warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)


def exit_code(outcomes: Mapping[str, Outcome]) -> int:
    return 1 if any(outcome.error for outcome in outcomes.values()) else 0
