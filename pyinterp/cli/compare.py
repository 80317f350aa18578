"""Measure each tenant's accuracy on a text, against the plain model, and its speed.

A language model gets perplexity, KL divergence and top-1 agreement, and an embedding model cosines.
The exit code is 1 if a tenant fails.
"""

import argparse
import json
import math
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from pyinterp._errors import UsageError
from pyinterp._tenants.explaining import explain, is_mistake_in_arguments
from pyinterp._tenants.model import Model, load_model
from pyinterp._tenants.records import never_fired
from pyinterp._tenants.tenant import Tenant
from pyinterp.cli import _accuracy
from pyinterp.cli._accuracy import Report
from pyinterp.cli._inputs import read_lines, read_text
from pyinterp.cli._layers import check_plot
from pyinterp.cli._shared import (
    Keywords,
    add_host_torch_option,
    add_optional_model,
    add_tenant_option,
    host_torch,
    print_table,
    short_site,
    warn,
)
from pyinterp.cli._tenant_configs import tenant_configs

# By a figure's name in JSON, its heading and its format in the table.
COLUMNS = {
    "perplexity": ("perplexity", ".4f"),
    "mean_kl": ("mean KL", ".3g"),
    "max_kl": ("max KL", ".3g"),
    "top1_agreement": ("top-1", ".2%"),
    "prefill_tokens_per_s": ("prefill tok/s", ".0f"),
    "decode_tokens_per_s": ("decode tok/s", ".1f"),
    "mean_cosine": ("mean cosine", ".6f"),
    "min_cosine": ("min cosine", ".6f"),
    "texts_per_s": ("texts/s", ".1f"),
}
PLAIN = "(base)"  # No tenant can have this name.
PLOTTED_POINTS = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_optional_model(parser, "the folder of a language or embedding model")
    add_tenant_option(parser)
    add("--config", type=Path, metavar="FILE", help="a serve.toml, with tenants of one model")
    add("--text", type=Path, required=True, metavar="FILE", help="to embed, a text on each line")
    add("--context", type=int, default=1024, metavar="N", help="tokens in a window (default: 1024)")
    add("--json", action="store_true", help="print JSON in place of the table")
    add("--plot", type=Path, metavar="FILE", help="draw divergence along the text: PNG, SVG or PDF")
    add_host_torch_option(parser)


def main(args: argparse.Namespace) -> int:
    if not (args.config or (args.model and args.tenant)):
        raise UsageError("give a MODEL and at least one --tenant, or a --config")
    if args.context < 2:
        raise UsageError(f"--context must be 2 or more, not {args.context}")
    tenants = tenant_configs(args)
    if len({each.model.resolve() for each in tenants}) > 1:
        raise UsageError(f"{args.config}: only tenants of one model can be compared")
    text = read_text(args.text)
    if args.plot:
        check_plot(args.plot)
    if args.host_torch:
        host_torch()
    model = load_model(tenants[0].model)
    if model._text is None or not model._text.abilities & {"generate", "embed"}:
        raise UsageError(
            "this needs the folder that `pyinterp export` writes for a language or embedding "
            "model; `pyinterp run` compares the outputs of any other"
        )

    with ExitStack() as stack:
        plain = _start(model, "base", {}, stack)
        others = {each.name: _start(model, each.name, each.keywords(), stack) for each in tenants}
        if "generate" in model._text.abilities:
            unit, windows = "tokens", _accuracy.windows_of(model._text, text, args.context)
            _accuracy.score(plain, list(others.values()), windows)
            _accuracy.time_generation(plain, list(others.values()), windows[0])
        else:
            unit = "texts"
            _accuracy.compare_embeddings(plain, list(others.values()), read_lines(args.text))
        _warn_of_idle_handlers(others)

    reports = {PLAIN: plain, **others}
    if not plain.error:
        if args.json:
            by_name = {name: _as_json(report) for name, report in others.items()}
            document = {unit: len(plain.distances), "base": _as_json(plain), "tenants": by_name}
            print(json.dumps(document, indent=2))
        else:
            _print_table(reports)
            print(f"\nOver {len(plain.distances):,} {unit}.")
        if args.plot:
            _plot(others, unit, args.plot)
    for name, report in reports.items():
        if report.error:
            print(f"\ntenant {name} failed:\n{explain(report.error)}", file=sys.stderr)
    return int(any(report.error for report in reports.values()))


def _start(model: Model, name: str, keywords: Keywords, stack: ExitStack) -> Report:
    try:
        return Report(stack.enter_context(Tenant(model, name, **keywords)))
    except Exception as error:
        if is_mistake_in_arguments(error):
            raise
        return Report(None, error)


def _warn_of_idle_handlers(reports: Mapping[str, Report]) -> None:
    """A kernel that never ran would look perfect."""
    for name, report in reports.items():
        for each in filter(never_fired, report.tenant.registrations() if report.tenant else ()):
            warn(f"tenant {name}: the handler at {short_site(each.site)} never fired")


def _as_json(report: Report) -> dict[str, object]:
    if report.error:
        return {"error": f"{type(report.error).__name__}: {report.error}"}
    return {name: each if math.isfinite(each) else None for name, each in report.figures.items()}


def _print_table(reports: Mapping[str, Report]) -> None:
    shown = [figure for figure in COLUMNS if figure in reports[PLAIN].figures]
    rows = [["tenant", *(COLUMNS[figure][0] for figure in shown)]]
    for name, report in reports.items():
        figures = {} if report.error else report.figures
        cells = [format(figures[f], COLUMNS[f][1]) if f in figures else "-" for f in shown]
        rows.append([name, "FAILED", *cells[1:]] if report.error else [name, *cells])
    print_table(rows)


def _plot(reports: Mapping[str, Report], unit: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 5), layout="constrained")
    axes = figure.add_subplot()
    lines, labels, size = [], [], 1
    for name, report in reports.items():
        if report.error:
            continue
        size = math.ceil(len(report.distances) / PLOTTED_POINTS)
        starts = range(0, len(report.distances), size)
        means = np.array([report.distances[start : start + size].mean() for start in starts])
        is_drawn = np.isfinite(means) & (means > 0)
        lines += axes.plot(np.array(starts) + 1, np.where(is_drawn, means, np.nan), ".-", lw=1)
        note = "" if means.any() else " (same as the base)"
        labels.append(name + (note if np.isfinite(means).all() else " (not finite in places)"))
        if is_drawn.any():
            axes.set_yscale("log")
    measure = "KL divergence, nats" if unit == "tokens" else "1 - cosine"
    axes.set(xlabel=f"{unit.capitalize()}, in order", title="How far each tenant is from the base")
    axes.set(ylabel=measure + (f" (the mean of {size} {unit})" if size > 1 else ""))
    axes.grid(alpha=0.3)
    figure.legend(lines, labels, loc="outside lower center", ncols=min(len(lines), 4) or 1)
    figure.savefig(path, dpi=120)
