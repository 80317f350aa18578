"""Draws how long each runtime takes in each case."""

from collections.abc import Callable, Mapping

from benchmarks._exported import ROOT
from benchmarks.harness import installed

COLOURS = {
    "pyinterp": "#1f6fb2",
    "pyinterp float32": "#9cc3e6",
    "ONNX Runtime": "#e39b2d",
    "OpenVINO": "#7b52ab",
    "llama.cpp": "#3f9b6d",
    "PyTorch eager": "#9a9a9a",
}


def plot_times(
    times: Mapping[str, Mapping[str, float]], file_name: str, label: Callable[[float], str]
) -> None:
    """Writes build/`file_name`, if matplotlib is there. `times` has seconds by case and runtime."""
    if not installed("matplotlib"):
        return
    from matplotlib.figure import Figure

    bar_count = sum(len(case) + 1 for case in times.values())
    figure = Figure(figsize=(7.5, 1 + 0.19 * bar_count), layout="constrained")
    axes = figure.subplots()
    legend, middles, place = {}, [], 0
    for case in times.values():
        middles.append(place + (len(case) - 1) / 2)
        for runtime, seconds in case.items():
            legend[runtime] = axes.barh(
                place, seconds / case["pyinterp"], color=COLOURS[runtime], label=runtime
            )
            axes.bar_label(legend[runtime], [label(seconds)], padding=3, size=8)
            place += 1
        place += 1
    axes.set_yticks(middles, list(times))
    axes.invert_yaxis()
    axes.margins(x=0.15, y=0.02)
    axes.set_xlabel("Time relative to pyinterp, one thread (shorter is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(handles=list(legend.values()), loc="outside upper center", ncols=4, frameon=False)
    (ROOT / "build").mkdir(exist_ok=True)
    figure.savefig(ROOT / "build" / file_name, metadata={"Date": None})
