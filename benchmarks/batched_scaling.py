"""Throughput against the number of tenants, on one core. The plot is build/tenants.svg."""

import functools
from collections.abc import Iterator

from benchmarks import _exported
from benchmarks._speakers import CONTEXT, Stage, seconds_per_token, use_one_core
from benchmarks.harness import Result, best_of, installed

COUNTS = (1, 2, 4, 8, 16, 32)
LINES = {"batched": True, "share=False": False}


def run() -> Iterator[Result]:
    use_one_core()
    folder = _exported.smollm2_folder()
    with Stage(folder) as stage:
        timers = {}
        for line, share in LINES.items():
            speakers = stage.speakers(COUNTS[-1], share=share)
            for count in COUNTS:
                tokens = 4 if share else max(1, 8 // count)
                timers[line, count] = functools.partial(seconds_per_token, speakers[:count], tokens)
        rates = {key: 1 / seconds for key, seconds in best_of(timers, rounds=10).items()}
    for count in COUNTS:
        case = f"SmolLM2 in float32, tenants with adapters: {count}"
        note = f"{rates['share=False', count]:.0f} with share=False"
        yield Result(case, rates["batched", count], "tokens/s", note=note)
    if installed("matplotlib"):
        _plot(rates)


def _plot(rates: dict[tuple[str, int], float]) -> None:
    import matplotlib as mpl
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3.4), layout="constrained")
    axes = figure.subplots()
    for line, colour in zip(LINES, ("#1f6fb4", "#808080"), strict=True):
        values = [rates[line, count] for count in COUNTS]
        axes.plot(COUNTS, values, marker="o", color=colour)
        label = f"{line}: {values[-1]:.0f}"
        end = COUNTS[-1], values[-1]
        axes.annotate(label, end, (0, 8), textcoords="offset points", ha="right", color=colour)
    axes.set_xticks(COUNTS)
    axes.set_ylim(0, max(rates.values()) * 1.15)
    axes.set_xlabel("Tenants, each with its own LoRA adapter")
    axes.set_ylabel("Tokens a second, in all")
    axes.set_title(f"SmolLM2-135M in float32 on one core, after {CONTEXT} tokens", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "pyinterp"}):
        figure.savefig(_exported.ROOT / "build" / "tenants.svg", metadata={"Date": None})
