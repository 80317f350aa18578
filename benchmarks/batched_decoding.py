"""Eight tenants of SmolLM2-135M in float32, each with its own adapter, on one core."""

from collections.abc import Iterator

import numpy as np

from benchmarks import _exported
from benchmarks._speakers import Speaker, Stage, seconds_per_token, start_speakers, use_one_core
from benchmarks.harness import Result, best_of, median_ratio

# It behaves until `trouble` is set, and two tokens later starts to take 0.4 s for each.
TROUBLEMAKER = """
import __main__, time
__main__.trouble, calls = None, 0

@pyinterp.after("aten::linear", where="*.layers.15.mlp.down_proj")
def hook(*_):
    global calls
    calls = calls + 1 if __main__.trouble else 0
    end = time.perf_counter() + 0.4
    while calls > 2 and time.perf_counter() < end:
        if __main__.trouble == "sleep":
            time.sleep(0.4)
"""


def run() -> Iterator[Result]:
    use_one_core()
    folder = _exported.smollm2_folder()
    with Stage(folder) as stage:
        start_speakers(stage, [stage.tenant()], [1])  # The first call packs the weights.
        [lone] = stage.speakers(1)
        yield Result("Time to first token, a prompt of 128 alone", lone.gaps()[0] * 1e3, "ms")
        crowds = {"shared": stage.speakers(8), "share=False": stage.speakers(8, share=False)}
        for name, crowd in crowds.items():
            first = np.array([speaker.gaps()[0] for speaker in crowd]) * 1e3
            case = f"Time to first token, 8 such prompts at once, {name}"
            yield Result(case, float(np.median(first)), "ms", note=f"longest {first.max():.0f} ms")
        yield from _throughput(crowds["shared"], crowds["share=False"])
        yield from _pauses(stage, crowds["shared"][:7])


def _throughput(shared: list[Speaker], apart: list[Speaker]) -> Iterator[Result]:
    gaps: dict[str, list[float]] = {"shared": [], "share=False": []}

    def sample(name: str, crowd: list[Speaker], tokens: int) -> float:
        seconds = seconds_per_token(crowd, tokens)
        gaps[name] += [gap for speaker in crowd for gap in speaker.gaps()]
        return seconds

    timers = {
        "shared": lambda: sample("shared", shared, 8),
        "share=False": lambda: sample("share=False", apart, 3),
    }
    best = best_of(timers, rounds=6)
    note = f"{1 / best['shared']:.0f} and {1 / best['share=False']:.0f} tokens/s in all"
    ratio = best["share=False"] / best["shared"]
    yield Result(
        "8 tenants with adapters, float32", ratio, "x share=False", at_least=3.5, note=note
    )
    for name, seen in gaps.items():
        median, p99 = np.percentile(seen, [50, 99]) * 1e3
        note = f"median {median:.0f} ms"
        yield Result(f"p99 between tokens, 8 tenants, {name}", p99, "ms", note=note)
    ratio = median_ratio(
        lambda: seconds_per_token(shared[:1], 4), lambda: seconds_per_token(apart[:1], 4), rounds=40
    )
    yield Result("One request alone", ratio, "x share=False", at_most=1.05)


def _pauses(stage: Stage, seven: list[Speaker]) -> Iterator[Result]:
    tenant = stage.tenant(file=stage.file("troublemaker", TROUBLEMAKER))
    [eighth] = start_speakers(stage, [tenant], [1])
    for trouble in ("sleep", "spin"):
        tenant.interpreter.exec("trouble = None")
        seconds_per_token([*seven, eighth], 6)
        usual = np.median([speaker.gaps() for speaker in seven])
        tenant.interpreter.exec(f"trouble = {trouble!r}")
        eighth.go(6)
        seconds_per_token(seven, 20)
        eighth.wait()
        longest = np.sort(np.max([speaker.gaps() for speaker in seven], axis=0)) - usual
        note = f"added to a usual {usual * 1e3:.0f} ms; next longest {longest[-2] * 1e3:.0f} ms"
        case = f"Seven tenants' pause when an eighth's handler starts to {trouble}"
        yield Result(case, float(longest[-1]) * 1e3, "ms", at_most=50, note=note)
