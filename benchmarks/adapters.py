"""What a rank-8 adapter on q and v costs a tenant of SmolLM2-135M, in time and in memory."""

from collections.abc import Iterator

from benchmarks import _exported
from benchmarks._speakers import Stage, seconds_per_token, start_speakers, use_one_core
from benchmarks.harness import Result, best_of, pss_mb

TENANTS = 8


def run() -> Iterator[Result]:
    use_one_core()
    folder = _exported.smollm2_folder()
    with Stage(folder) as stage:
        yield _memory(stage)
        yield _decoding(stage)


def _memory(stage: Stage) -> Result:
    def use(index: int) -> None:
        list(stage.tenant(adapter=adapters[index]).generate([1000, 1001], max_new_tokens=3))

    adapters = [stage.adapter(index) for index in range(TENANTS + 1)]
    use(TENANTS)  # It pays for the packed weights.
    before = pss_mb()
    for index in range(TENANTS):
        use(index)
    each = (pss_mb() - before) / TENANTS
    size = (adapters[0] / "adapter_model.safetensors").stat().st_size / 1e6
    case = "One more tenant of SmolLM2 with a rank-8 adapter, after it has generated"
    return Result(case, each, "MB PSS", 5 + 1.2 * size, note=f"the adapter is {size:.2f} MB")


def _decoding(stage: Stage) -> Result:
    plain, adapted = start_speakers(stage, [stage.tenant(), stage.tenant(adapter=stage.adapter(0))])
    timers = {
        "plain": lambda: seconds_per_token([plain], 4),
        "adapted": lambda: seconds_per_token([adapted], 4),
    }
    best = best_of(timers, rounds=30)
    note = f"{best['adapted'] * 1e3:.2f} ms a token against {best['plain'] * 1e3:.2f} ms"
    case = "SmolLM2 decoding with a rank-8 adapter on q and v"
    return Result(case, best["adapted"] / best["plain"], "x without", 1.05, note=note)
