"""The engine on SmolLM2-135M in int8, with default settings, on all cores."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import _exported
from benchmarks._speakers import Speaker, Stage, seconds_per_token, start_speakers, use_one_core
from benchmarks.harness import Result, best_of, elapsed, median_ratio, use_all_cores

WORDS = "the river runs past old mills and quiet farms before it meets a cold grey sea".split()
IDLE_HOOK = "pyinterp.after('aten::scaled_dot_product_attention', lambda *_, **__: None)"


def run() -> Iterator[Result]:
    use_all_cores()
    with Stage(_exported.smollm2_folder()) as stage:
        [plain] = start_speakers(stage, [stage.tenant(precision="int8")])
        yield _second_turn(stage)
        yield from _adapters(stage)
        yield _beside_prompts(stage, plain)
        yield _hook_on_attention(stage, plain)
        for _ in range(500):
            stage.tenant()
        time.sleep(3)  # The executor's spare threads end after two.
        threads = len(os.listdir("/proc/self/task"))
        yield Result("Threads, with over 500 idle tenants", threads, "", at_most=32)


def _second_turn(stage: Stage) -> Result:
    tenant, random = stage.tenant(precision="int8"), np.random.default_rng(0)
    ratios = []
    for _ in range(3):
        chat = [{"role": "user", "content": " ".join(random.choice(WORDS, 700))}]
        reply = "".join(piece.text for piece in tenant.generate(chat, max_new_tokens=24))
        chat += [{"role": "assistant", "content": reply}, {"role": "user", "content": "And then?"}]
        warm, cold = (
            elapsed(tenant.generate(chat, max_new_tokens=1, cache_salt=salt).__next__)
            for salt in (None, "cold")
        )
        ratios.append(warm / cold)
    case = "First token of a chat's second turn, after 700 words"
    return Result(case, statistics.median(ratios), "x a cold one", at_most=0.1)


def _crowd(stage: Stage, with_adapters: bool) -> list[Speaker]:
    adapters = [stage.adapter(i, 16, everywhere=True) if with_adapters else None for i in range(16)]
    return start_speakers(stage, [stage.tenant(adapter=a, precision="int8") for a in adapters])


def _adapters(stage: Stage) -> Iterator[Result]:
    command = [sys.executable, "-m", "benchmarks.engine"]
    root, pipe = Path(__file__).parents[1], subprocess.PIPE
    with subprocess.Popen(command, cwd=root, stdin=pipe, stdout=pipe, text=True) as child:

        def on_one_core() -> float:
            assert child.stdin and child.stdout
            print(file=child.stdin, flush=True)
            return float(child.stdout.readline())

        timers: dict[str, Callable[[], float]] = {
            "one core": on_one_core,
            "adapters": partial(seconds_per_token, _crowd(stage, True), 16),
            "none": partial(seconds_per_token, _crowd(stage, False), 16),
        }
        best = best_of(timers, rounds=6)
    case, ours = "16 tenants with rank-16 adapters on every linear layer", best["adapters"]
    note = ", ".join(f"{name} {1 / seconds:.0f} tokens/s" for name, seconds in best.items())
    yield Result(case, best["one core"] / ours, "x one core", at_least=1.75, note=note)
    yield Result(case, best["none"] / ours, "x no adapters", at_least=0.7)


def _usual_gap(speaker: Speaker, tokens: int) -> float:
    seconds_per_token([speaker], tokens + 1)
    return float(speaker.gaps()[1:].mean())


def _beside_prompts(stage: Stage, speaker: Speaker) -> Result:
    alone = min(_usual_gap(speaker, 32) for _ in range(3))
    prompts = np.random.default_rng(0).integers(100, 30000, (8, 2000)).tolist()
    tenants = [stage.tenant(precision="int8") for _ in prompts]
    readers = [Speaker(tenant, prompt) for tenant, prompt in zip(tenants, prompts, strict=True)]
    gaps = []
    while not any(len(reader.times) > 1 for reader in readers):
        gaps.append(_usual_gap(speaker, 16))
    for reader in readers:
        reader.close()
    case = "A tenant's time for each token, beside eight 2,000-token prompts"
    note = f"{alone * 1e3:.1f} ms alone; the worst 16 tokens took {max(gaps) / alone:.1f} x"
    return Result(case, statistics.mean(gaps) / alone, "x alone", at_most=8, note=note)


def _hook_on_attention(stage: Stage, plain: Speaker) -> Result:
    tenant = stage.tenant(precision="int8", file=stage.file("idle", IDLE_HOOK))
    [hooked] = start_speakers(stage, [tenant])
    ratio = median_ratio(partial(_usual_gap, hooked, 16), partial(_usual_gap, plain, 16), rounds=15)
    return Result("A hook on attention that does nothing, at context 128", ratio, "x", at_most=1.15)


if __name__ == "__main__":  # It times the adapters on one core, once for each line of its input.
    use_one_core()
    with Stage(_exported.smollm2_folder()) as one_core:
        speakers = _crowd(one_core, True)
        for _ in sys.stdin:
            print(seconds_per_token(speakers, 16), flush=True)
