"""Running a model in several tenants at once, and reporting how each differs from the base."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyinterp import Tensor
from pyinterp._engine.request import Request
from pyinterp._program.description import map_leaves
from pyinterp._tenants import reports
from pyinterp._tenants.explaining import explain, is_mistake_in_arguments
from pyinterp._tenants.model import Model
from pyinterp._tenants.records import (
    RegistrationRecord,
    is_of_adapter,
    is_of_precision,
)
from pyinterp._tenants.tenant import Tenant
from pyinterp._tensor.arrays import to_numpy
from pyinterp.cli._idle import warn_of_idle_overrides
from pyinterp.cli._shared import Keywords, print_table, warn


@dataclass
class Outcome:
    tenant: Tenant | None = None
    precision: str | None = None
    outputs: dict[str, Tensor] = field(default_factory=dict)
    seconds: float = 0
    # With the calls that were made during `forward`.
    registrations: list[RegistrationRecord] = field(default_factory=list)
    error: BaseException | None = None


class Comparison:
    """The plain tenant, which is called "base", and the user's, on one set of inputs."""

    def __init__(self, model: Model, inputs: Mapping[str, Tensor], stack: ExitStack) -> None:
        self._model, self._stack = model, stack
        self._arguments = model._signature.arguments(inputs)
        self.base = Outcome()
        self.outcomes: dict[str, Outcome] = {}
        self._failed_again = False

    def run(self, tenants: Mapping[str, Keywords]) -> None:
        """Run the base alone, then the tenants at the same time. One's failure stops no other."""
        self.outcomes = {name: self._start(name, keywords) for name, keywords in tenants.items()}
        self.base = self._start("base", {})
        self._run_together([self.base])
        self._run_together(self.outcomes.values())

    def run_again(self, outcome: Outcome, function: Callable[..., Any], purpose: str) -> Any:
        """Call `function(arguments)` in a tenant. If it fails, say so and give None."""
        assert outcome.tenant is not None
        try:
            return outcome.tenant._do(partial(self._call, function))
        except Exception as error:
            self._failed_again = True
            heading = f"tenant {outcome.tenant.name} failed in the extra run for {purpose}"
            print(f"\n{heading}:\n{explain(error)}", file=sys.stderr)
            return None

    def exit_code(self) -> int:
        failed = self._failed_again or any(outcome.error for outcome in self.outcomes.values())
        return 1 if failed else 0

    def _start(self, name: str, keywords: Keywords) -> Outcome:
        try:
            tenant = self._stack.enter_context(Tenant(self._model, name, concurrency=1, **keywords))
            return Outcome(tenant, keywords.get("precision"))
        except Exception as error:
            if is_mistake_in_arguments(error):
                raise
            return Outcome(error=error)

    def _run_together(self, outcomes: Iterable[Outcome]) -> None:
        jobs = []
        for outcome in outcomes:
            if tenant := outcome.tenant:
                before = {record[:-1]: record.calls for record in tenant.registrations()}
                job = tenant._submit(partial(self._call, reports.timed_forward))
                jobs.append((outcome, tenant, before, job))
        for outcome, tenant, before, job in jobs:
            try:
                outputs, outcome.seconds = job.outcome()
            except Exception as error:
                outcome.error = error
                continue
            outcome.outputs = map_leaves(_copy, outputs)
            outcome.registrations = [
                record._replace(calls=record.calls - before.get(record[:-1], 0))
                for record in tenant.registrations()
            ]

    def _call(self, function: Callable[..., Any], request: Request) -> Any:
        # A model may write to its inputs, and no other tenant must see that.
        return request.call(function, map_leaves(_copy, self._arguments))


def _copy(value: Any) -> Any:
    return value.clone() if isinstance(value, Tensor) else value


def report(comparison: Comparison) -> None:
    base, outcomes = comparison.base, comparison.outcomes
    rows = [("tenant", "overrides (calls)", "time", "max |difference|")]
    for name, outcome in outcomes.items():
        if outcome.error:
            rows.append((name, f"FAILED: {type(outcome.error).__name__}", "-", "-"))
            continue
        difference = "-" if base.error else largest_difference(base.outputs, outcome.outputs)
        rows.append((name, _overrides(outcome), f"{outcome.seconds * 1e3:.1f} ms", difference))
    print_table(rows)

    if not all(outcome.error for outcome in outcomes.values()) and base.error:
        warn(f"there is no base result: with no overrides, the model raises {base.error!r}")
    _warn_of_idle_overrides(comparison)
    for name, outcome in outcomes.items():
        if outcome.error:
            print(f"\ntenant {name} failed:\n{explain(outcome.error)}", file=sys.stderr)


def _overrides(outcome: Outcome) -> str:
    counts, skips = Counter[str](), []
    for record in outcome.registrations:
        if record.fallthrough:
            skips.append(f"{record.op} (skips {record.key})")
        elif not (outcome.precision and is_of_precision(record)):
            counts[_subject(record)] += record.calls
    overrides = [f"{subject} ({calls})" for subject, calls in counts.items()]
    return ", ".join(filter(None, [outcome.precision, *overrides, *skips])) or "none"


def _subject(record: RegistrationRecord) -> str:
    if is_of_adapter(record):
        return "adapter"
    places = [*record.types, *record.where]
    place = f"{len(places)} patterns" if len(places) > 2 else " ".join(places)
    if record.kind == "module":
        return f"module {place}"
    subject = f"after {record.op}" if record.kind == "after" else record.op
    return f"{subject} in {place}" if place else subject


def largest_difference(base: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> str:
    if base.keys() != outputs.keys():
        return f"outputs {list(outputs)}, not {list(base)}"
    largest = np.float64(0)
    for name, tensor in outputs.items():
        expected, got = to_numpy(base[name]), to_numpy(tensor)
        if expected.shape != got.shape:
            return f"{name} has shape {got.shape}, not {expected.shape}"
        largest = np.maximum(largest, gaps(expected, got).max(initial=0))  # A new NaN shows as nan.
    return f"{float(largest):.3g}"


def gaps(expected: NDArray[Any], got: NDArray[Any]) -> NDArray[Any]:
    """The distances between the elements that differ. Two NaNs do not."""
    differs = (expected != got) & ~(np.isnan(expected) & np.isnan(got))
    wide = np.result_type(expected, got, np.longdouble)  # It holds every int64, and may be complex.
    with np.errstate(all="ignore"):
        distances: NDArray[Any] = np.abs(expected[differs].astype(wide) - got[differs])
    return distances


def _warn_of_idle_overrides(comparison: Comparison) -> None:
    def operators_run() -> dict[str, list[str]]:
        if comparison.base.error:
            return {}
        return comparison.run_again(comparison.base, reports.operators_run, "a hint") or {}

    outcomes = comparison.outcomes.items()
    warn_of_idle_overrides({name: each.registrations for name, each in outcomes}, operators_run)
