"""SmolLM2-135M reading a prompt and decoding, beside llama.cpp at the same precision.

Each has one thread. `make bench-peers` installs llama.cpp, and the plot is build/decoding.svg.
"""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import pyinterp
from benchmarks import _exported, _llama_cpp
from benchmarks._bars import plot_times
from benchmarks._decoder import Decoder
from benchmarks.harness import Result, Timer, best_of, elapsed

TOKENS: list[int] = np.random.default_rng(0).integers(100, 30000, 1100).tolist()
PROMPT, STEPS = 128, 8
THEIR_NAMES = {"bf16": "BF16", "int8": "Q8_0"}


def run() -> Iterator[Result]:
    folder = _exported.smollm2_folder()
    program = pyinterp.load_model(folder).program
    assert program is not None
    times = {}
    for kind in THEIR_NAMES:
        for case, target, best in _races(folder, Decoder(program, kind), kind):
            times[f"{kind}, {case}"] = best
            title = f"SmolLM2 {kind}, {case}"
            if "llama.cpp" not in best:
                yield Result(title, 1 / best["pyinterp"], "tokens/s")
                continue
            note = ", ".join(f"{name} {1 / seconds:.0f} tokens/s" for name, seconds in best.items())
            ratio = best["llama.cpp"] / best["pyinterp"]
            yield Result(
                title, ratio, f"x llama.cpp {THEIR_NAMES[kind]}", at_least=target, note=note
            )
    plot_times(times, "decoding.svg", lambda seconds: f"{1 / seconds:.0f} tokens/s")


def _races(folder: Path, ours: Decoder, kind: str) -> Iterator[tuple[str, float, dict[str, float]]]:
    """Each case, its target, and the seconds that a token takes."""
    with contextlib.ExitStack() as stack:
        theirs = []
        for flash in (False, True) if _llama_cpp.available() else ():
            path = _llama_cpp.gguf_file(folder, THEIR_NAMES[kind])
            theirs.append(stack.enter_context(_llama_cpp.sequences(path, flash=flash)))

        def race(start: int, pieces: list[list[int]], rounds: int) -> dict[str, float]:
            timers: dict[object, Timer] = {ours: functools.partial(_time_ours, ours, start, pieces)}
            timers |= {
                peer: functools.partial(_time_theirs, peer, start, pieces) for peer in theirs
            }
            best, tokens = best_of(timers, rounds), sum(map(len, pieces))
            times = {"pyinterp": best.pop(ours) / tokens}
            return times | {"llama.cpp": min(best.values()) / tokens} if best else times

        logits = ours.append(TOKENS[:16])
        for peer in theirs:
            assert np.corrcoef(peer.append([TOKENS[:16]])[0], logits)[0, 1] > 0.99
        yield f"a prompt of {PROMPT}", 1.5, race(0, [TOKENS[:PROMPT]], rounds=8)
        for context in (PROMPT, 1024):
            if context > PROMPT:
                race(PROMPT, [TOKENS[PROMPT:context]], rounds=1)
            steps = [[token] for token in TOKENS[context : context + STEPS]]
            yield f"decoding after {context:,}", 1.2, race(context, steps, rounds=50)


def _time_ours(decoder: Decoder, start: int, pieces: list[list[int]]) -> float:
    decoder.truncate(start)
    return elapsed(lambda: decoder.append(*pieces))


def _time_theirs(peer: _llama_cpp.Sequences, start: int, pieces: list[list[int]]) -> float:
    peer.truncate(start)
    return elapsed(lambda: [peer.append([piece]) for piece in pieces])
