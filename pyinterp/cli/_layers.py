"""The layer report: where a tenant's values leave the plain tenant's, and how far they go."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pyinterp import Tensor
from pyinterp._errors import UsageError
from pyinterp._tenants import layers
from pyinterp._tensor.arrays import to_numpy
from pyinterp.cli._run_report import Comparison, gaps, largest_difference
from pyinterp.cli._shared import print_table

if TYPE_CHECKING:
    from pyinterp._tenants.layers import Call, Oddity, Values

MAX_ROWS = 40
_BAR_WIDTH, _BAR_DECADES = 24, 8


@dataclass(frozen=True)
class Difference:
    call: Call
    kind: str  # the module's class
    largest: float
    relative: float  # the norm of the difference over that of the base's value; inf if not finite
    same_size: bool = True

    @property
    def name(self) -> str:
        return _name(self.call)


@dataclass(frozen=True)
class LayerReport:
    first: Difference | None  # It may be in a module's own code, between the modules inside it.
    differences: list[Difference]  # of the modules' results, in the order in which they end
    oddity: Oddity | None  # the first NaN or infinity that the base does not have
    outputs_differ: bool


def measure(comparison: Comparison) -> dict[str, LayerReport]:
    """Run each tenant that finished once more, and compare its modules with the base's."""
    base = comparison.run_again(comparison.base, layers.record, "--layers")
    if base is None:
        return {}
    expected, usual, expected_outputs = base
    # A mask of -inf is as the model means it, and a NaN never is.
    meant = {(call, kind) for call, _, kind in usual if kind != "NaN"}
    reports = {}
    for name, outcome in comparison.outcomes.items():
        if outcome.error or not (run := comparison.run_again(outcome, layers.record, "--layers")):
            continue
        values, oddities, outputs = run
        new = [oddity for oddity in oddities if (oddity[0], oddity[2]) not in meant]
        differences = _differences(expected, values)
        outputs_differ = largest_difference(expected_outputs, outputs) != "0"
        reports[name] = LayerReport(
            _first(differences, outputs_differ),
            [each for each in differences if each.same_size and not each.call[2]],
            new[0] if new else None,
            outputs_differ,
        )
    return reports


def _differences(expected: Values, values: Values) -> list[Difference]:
    return [
        _difference(call, kind, tensor, values[call][1])
        for call, (kind, tensor) in expected.items()
        if call in values  # An override of a whole module may skip those inside it.
    ]


def _difference(call: Call, kind: str, base: Tensor, other: Tensor) -> Difference:
    if base.numel() != other.numel():
        return Difference(call, kind, math.inf, math.inf, same_size=False)
    expected, got = to_numpy(base).ravel(), to_numpy(other).ravel()
    distances = gaps(expected, got)
    if not distances.size:
        return Difference(call, kind, 0, 0)
    sizes = np.abs(expected[np.isfinite(expected)]).astype(np.float64)
    with np.errstate(all="ignore"):
        relative = float(np.linalg.norm(distances) / np.linalg.norm(sizes))
    relative = relative if math.isfinite(relative) else math.inf
    return Difference(call, kind, float(distances.max()), relative)


def _first(differences: Sequence[Difference], outputs_differ: bool) -> Difference | None:
    """Another size counts only if no agreement follows: an override may end on another view."""
    resized = None
    for each in differences:
        if not each.same_size:
            resized = resized or each
        elif each.largest != 0:
            return resized or each
        else:
            resized = None
    return resized if outputs_differ else None


def print_layers(reports: Mapping[str, LayerReport]) -> None:
    for name, report in reports.items():
        differing = [each for each in report.differences if each.largest != 0]
        if first := report.first:
            kind = f" ({first.kind})" if first.kind else ""
            before = f", before {first.call[2]}" if first.call[2] else ""
            print(f"\n{name}: first leaves the base in {first.name}{kind}{before}")
        elif report.differences and report.outputs_differ:
            last = report.differences[-1].name
            print(f"\n{name}: first leaves the base in the model's outputs, after {last}")
        elif report.differences:
            print(f"\n{name}: the same as the base in all {len(report.differences)} modules")
        else:
            print(f"\n{name}: the model has no modules to compare; name them with module_scope")
        if report.oddity:
            call, op, kind = report.oddity
            print(f"{name}: first {kind} in {_name(call)}, from {op}")
        if differing:
            shown = _milestones(report.differences[report.differences.index(differing[0]) :])
            rows = [
                (f"  {d.name}", f"{d.largest:.2e}", f"{d.relative:.2e}", _bar(d)) for d in shown
            ]
            print_table([("  module", "max |difference|", "relative", ""), *rows])


def _name(call: Call) -> str:
    path, earlier, _ = call
    return (path or "the model's own code") + (f" (call {earlier + 1})" if earlier else "")


def _milestones(differences: Sequence[Difference]) -> list[Difference]:
    """The first, the last, and between them the model's numbered blocks, or else all modules."""
    blocks = [each for each in differences if _is_block(each.call[0])]
    between = blocks if len(blocks) > 1 else list(differences)
    step = math.ceil(len(between) / MAX_ROWS)
    return list(dict.fromkeys([differences[0], *between[::step], differences[-1]]))


def _is_block(path: str) -> bool:
    """Such as `encoder.layer.3`. A number at the start is only a wrapper's Sequential."""
    *outer, last = path.split(".")
    return last.isdigit() and not any(word.isdigit() for word in outer[1:])


def _bar(difference: Difference) -> str:
    """Its length is the logarithm of the relative difference, from 1e-8 to 1."""
    relative = min(max(difference.relative, 10.0**-_BAR_DECADES), 1)
    return "#" * round(_BAR_WIDTH * (1 + math.log10(relative) / _BAR_DECADES))


def check_plot(path: Path) -> None:
    """Refuse before the model runs what would fail after it."""
    try:
        from matplotlib.backend_bases import FigureCanvasBase
    except ModuleNotFoundError:
        raise UsageError(
            "--plot needs matplotlib: install pyinterp-dispatch with its extra, as in "
            "`pip install '.[plot]'` in a checkout"
        ) from None
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise UsageError(
            f"--plot {path}: the name must end in a format, such as .png, .svg or .pdf"
        )
    path.parent.stat()


def plot_layers(reports: Mapping[str, LayerReport], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 5), layout="constrained")
    axes = figure.add_subplot()
    longest = max((report.differences for report in reports.values()), key=len, default=[])
    places = {each.call: place for place, each in enumerate(longest)}
    lines, labels = [], []
    for name, report in reports.items():
        known = [each for each in report.differences if each.call in places]
        points = [(places[d.call], d.relative) for d in known if 0 < d.relative < math.inf]
        (line,) = axes.plot([x for x, _ in points], [y for _, y in points], ".-", linewidth=1)
        broken = [places[each.call] for each in known if each.relative == math.inf]
        if broken:
            axes.axvline(broken[0], color=line.get_color(), linestyle="--")
        lines.append(line)
        note = " (not finite from the dashed line)" if broken else ""
        differs = broken or points or report.outputs_differ
        labels.append(name + (note if differs else " (same as the base)"))
    ticks: list[Difference] = []
    for each in _milestones(longest) if longest else []:
        # Far enough apart for their labels.
        if not ticks or places[each.call] - places[ticks[-1].call] >= len(longest) / MAX_ROWS:
            ticks.append(each)
    names = [each.name for each in ticks]
    axes.set_xticks(
        [places[each.call] for each in ticks], names, rotation=45, ha="right", parse_math=False
    )
    axes.tick_params(axis="x", labelsize=8)
    if any(0 < d.relative < math.inf for each in reports.values() for d in each.differences):
        axes.set_yscale("log")
    axes.set(xlabel="Modules, in the order in which they end", xlim=(-1, max(len(longest), 1)))
    axes.set(ylabel="Relative difference", title="How far each tenant is from the base")
    axes.grid(alpha=0.3)
    figure.legend(lines, labels, loc="outside lower center", ncols=min(len(lines), 4) or 1)
    figure.savefig(path, dpi=120)
