"""SmolLM2-135M's prefill of 4,096 tokens in int8 on all cores, beside llama.cpp with Q8_0."""

import contextlib
import functools
from collections.abc import Iterator

import pyinterp
from benchmarks import _exported, _llama_cpp
from benchmarks.harness import (
    CannotRunError,
    Result,
    Timer,
    best_of,
    elapsed,
    then_rest,
    use_all_cores,
)
from benchmarks.int4 import THREADS, prompt

TOKENS = 4096


def run() -> Iterator[Result]:
    use_all_cores()
    if not _llama_cpp.available():
        raise CannotRunError("it needs llama.cpp, which `make bench-peers` installs")
    folder = _exported.smollm2_folder()
    with contextlib.ExitStack() as stack:
        tenant = stack.enter_context(pyinterp.Tenant(pyinterp.load_model(folder), precision="int8"))
        timers: dict[object, Timer] = {
            tenant: lambda: elapsed(lambda: list(tenant.generate(prompt(TOKENS), max_new_tokens=1)))
        }
        for flash in (False, True):
            path = _llama_cpp.gguf_file(folder, "Q8_0")
            peer = _llama_cpp.sequences(path, length=TOKENS, threads=THREADS, flash=flash)
            timers[flash] = then_rest(functools.partial(_their_seconds, stack.enter_context(peer)))
        best = best_of(timers, rounds=2)
    ours, theirs = TOKENS / best.pop(tenant), TOKENS / min(best.values())
    case = f"SmolLM2 int8, prefill of {TOKENS:,}"
    note = f"{ours:.0f} and {theirs:.0f} tokens/s"
    yield Result(case, ours / theirs, "x llama.cpp Q8_0", at_least=1.8, note=note)


def _their_seconds(peer: _llama_cpp.Sequences) -> float:
    peer.truncate(0)
    return elapsed(lambda: peer.append([prompt(TOKENS)]))
