"""Eight tenants of SmolLM2-135M with adapters in bf16 and int8, on one core, beside llama.cpp
decoding eight sequences with no adapter. `make bench-peers` installs llama.cpp."""

import functools
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from benchmarks import _exported, _llama_cpp
from benchmarks._speakers import PROMPT, Stage, seconds_per_token, use_one_core
from benchmarks.harness import Result, Timer, best_of, elapsed

TENANTS, STEPS = 8, 6
THEIR_NAMES = {"bf16": "BF16", "int8": "Q8_0"}


def run() -> Iterator[Result]:
    use_one_core()
    folder = _exported.smollm2_folder()
    for precision, theirs in THEIR_NAMES.items():
        with Stage(folder) as stage:
            speakers = stage.speakers(TENANTS, precision=precision)
            timers: dict[object, Timer] = {
                "ours": functools.partial(seconds_per_token, speakers, STEPS)
            }
            for flash in (False, True) if _llama_cpp.available() else ():
                timers[flash] = _peer(stage, _llama_cpp.gguf_file(folder, theirs), flash)
            best = best_of(timers, rounds=12)
        ours, case = best.pop("ours"), f"{TENANTS} tenants with adapters, {precision}"
        if not best:
            yield Result(case, 1 / ours, "tokens/s")
            continue
        peer = min(best.values())
        note = f"{1 / ours:.0f} and {1 / peer:.0f} tokens/s in all"
        yield Result(case, peer / ours, f"x llama.cpp {theirs}", at_least=1.25, note=note)


def _peer(stack: ExitStack, path: Path, flash: bool) -> Timer:
    peer = stack.enter_context(_llama_cpp.sequences(path, count=TENANTS, length=256, flash=flash))
    peer.append([PROMPT] * TENANTS)

    def decode() -> None:
        for token in PROMPT[:STEPS]:
            peer.append([[token]] * TENANTS)

    return lambda: elapsed(decode) / (STEPS * TENANTS)
