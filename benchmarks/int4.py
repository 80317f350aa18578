"""SmolLM2-1.7B in int4 on all cores, beside the fastest of llama.cpp's Q4_0 and Q4_K_M."""

import contextlib
import functools
import itertools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import pyinterp
from benchmarks import _exported, _llama_cpp
from benchmarks.harness import (
    CannotRunError,
    Result,
    Timer,
    best_of,
    elapsed,
    median_ratio,
    then_rest,
    use_all_cores,
)

PROMPT, SHORT_PROMPT, STEPS, TENANTS = 128, 24, 12, 8
THREADS = len(os.sched_getaffinity(0))
_first_tokens = itertools.count(1000, 8)


def prompt(length: int) -> list[int]:
    """A new one each time, so that no prefix is cached."""
    first = next(_first_tokens)
    return [first + i % 8 for i in range(length)]


def run() -> Iterator[Result]:
    use_all_cores()
    if not _llama_cpp.available():
        raise CannotRunError("it needs llama.cpp, which `make bench-peers` installs")
    folder = _exported.large_folder("int4")
    files = {k: _llama_cpp.gguf_file(_exported.large_folder(), k) for k in ("Q4_0", "Q4_K_M")}
    model = pyinterp.load_model(folder)
    with contextlib.ExitStack() as stack:
        tenants = [stack.enter_context(pyinterp.Tenant(model)) for _ in range(TENANTS)]

        def race(
            ours: Timer, theirs: Callable[[_llama_cpp.Sequences], float], count: int, length: int
        ) -> tuple[float, str]:
            """The ratio of our speed to the peer's at its best settings, and a note."""
            with contextlib.ExitStack() as peers:
                timers: dict[str, Timer] = {}
                for kind, flash in itertools.product(files, (False, True)):
                    peer = _llama_cpp.sequences(
                        files[kind], count=count, length=length, threads=THREADS, flash=flash
                    )
                    name = f"{kind} with flash attention" if flash else kind
                    timers[name] = then_rest(functools.partial(theirs, peers.enter_context(peer)))
                trial = best_of(timers, rounds=1)
                name = min(trial, key=trial.__getitem__)
                best = best_of({"pyinterp": ours, name: timers[name]}, rounds=3)
            note = ", ".join(f"{who} {1 / seconds:.1f} tokens/s" for who, seconds in best.items())
            return best[name] / best["pyinterp"], note

        ratio, note = race(lambda: _prefill(tenants[0]), _their_prefill, 1, PROMPT)
        case = f"SmolLM2-1.7B int4, prefill of {PROMPT}"
        yield Result(case, ratio, "x llama.cpp", at_least=1.6, note=note)

        ratio, note = race(lambda: seconds_per_token(tenants[:1]), _their_decoding(1), 1, 64)
        case = "SmolLM2-1.7B int4, decoding one request"
        # Either target is enough.
        yield Result(case, ratio, "x llama.cpp", at_least=1.5 if ratio >= 1.5 else None, note=note)
        size = (folder / "model.safetensors").stat().st_size
        used = _bandwidth_used(lambda: seconds_per_token(tenants[:1]) / size)
        yield Result(case, used, "x bandwidth", at_least=None if ratio >= 1.5 else 0.85)

        ratio, note = race(
            lambda: seconds_per_token(tenants), _their_decoding(TENANTS), TENANTS, 256
        )
        case = f"SmolLM2-1.7B int4, decoding {TENANTS} tenants"
        yield Result(case, ratio, "x llama.cpp", at_least=2, note=note)


def _prefill(tenant: pyinterp.Tenant) -> float:
    return elapsed(lambda: list(tenant.generate(prompt(PROMPT), max_new_tokens=1))) / PROMPT


def _their_prefill(peer: _llama_cpp.Sequences) -> float:
    peer.truncate(0)
    return elapsed(lambda: peer.append([prompt(PROMPT)])) / PROMPT


def seconds_per_token(tenants: Sequence[pyinterp.Tenant]) -> float:
    """The seconds for a token, while all the tenants are past their prompts and none has ended."""

    def times_of_tokens(tenant: pyinterp.Tenant) -> list[float]:
        limit = STEPS + 2 * len(tenants)
        pieces = tenant.generate(
            prompt(SHORT_PROMPT), max_new_tokens=limit, temperature=0, ignore_eos=True
        )
        return [time.perf_counter() for _ in pieces]

    with ThreadPoolExecutor(len(tenants)) as pool:
        times = list(pool.map(times_of_tokens, tenants))
    # Between two tokens of one tenant, so that both ends cut a step at the same place.
    start, end = max(each[1] for each in times), min(each[-2] for each in times)
    start, *_, end = (moment for moment in times[0] if start <= moment <= end)
    return (end - start) / sum(start < moment <= end for each in times for moment in each)


def _their_decoding(count: int) -> Callable[[_llama_cpp.Sequences], float]:
    @functools.cache
    def read_prompts(peer: _llama_cpp.Sequences) -> None:
        peer.append([prompt(SHORT_PROMPT) for _ in range(count)])

    def timer(peer: _llama_cpp.Sequences) -> float:
        read_prompts(peer)
        peer.truncate(SHORT_PROMPT)
        steps = [[[token]] * count for token in prompt(STEPS)]
        return elapsed(lambda: [peer.append(step) for step in steps]) / (STEPS * count)

    return timer


def _bandwidth_used(seconds_per_byte: Timer) -> float:
    """Against what all cores read from memory at that time, by NumPy or by a float32 matmul."""
    weight, x = pyinterp.ones(1 << 16, 4096).freeze(), pyinterp.ones(1, 4096)
    parts = np.split(np.ones(weight.numel(), np.uint32), THREADS)
    with ThreadPoolExecutor(THREADS) as pool:
        timers = {
            "NumPy": lambda: elapsed(lambda: list(pool.map(np.max, parts))),
            "matmul": lambda: elapsed(lambda: x @ weight.T),
        }

        def fastest() -> float:
            return float(min(best_of(timers, rounds=3).values()) / (4 * weight.numel()))

        return median_ratio(fastest, seconds_per_byte, rounds=9)
