"""What holding weights only as they are used gives: memory, time to start, and decoding speed."""

import functools
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import pyinterp
from benchmarks import _exported, _llama_cpp
from benchmarks.harness import Result, best_of, pss_mb, use_all_cores
from benchmarks.int4 import seconds_per_token

PROMPT = list(range(1000, 1008)) * 2
# It prints a line at its first token, and another when it has decoded more and is idle.
GENERATE = f"""
import sys, pyinterp
tenant = pyinterp.Tenant(pyinterp.load_model(sys.argv[1]), precision=sys.argv[2] or None)
for tokens in (1, 8):
    print(len(list(tenant.generate({PROMPT}, max_new_tokens=tokens))), flush=True)
sys.stdin.read()
"""


def run() -> Iterator[Result]:
    use_all_cores()
    folder, stored = _exported.large_folder(), _exported.large_folder("int4")
    for precision, most in {"int8": 2.0, "int4": 1.3}.items():
        seconds, used = _start(folder, precision)
        case = f"SmolLM2-1.7B: memory with one {precision} tenant"
        yield Result(
            case, used / 1e3, "GB", most, note=f"its first token came after {seconds:.1f} s"
        )

    timers = {"pyinterp": lambda: _start(stored, "")[0]}
    for kind in ("Q4_0", "Q4_K_M") if _llama_cpp.available() else ():
        timers[kind] = functools.partial(_start_peer, _llama_cpp.gguf_file(folder, kind))
    best = best_of(timers, rounds=3)
    note = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in best.items())
    case, ours = "SmolLM2-1.7B stored in int4: from start to first token", best.pop("pyinterp")
    if best:
        yield Result(case, ours / min(best.values()), "x llama.cpp", 1.5, note=note)
    else:
        yield Result(case, ours, "s")
    yield _narrow_decoding()


def _start(folder: Path, precision: str) -> tuple[float, float]:
    """A new process's seconds to its first token, and its megabytes afterwards."""
    start = time.perf_counter()
    command = [sys.executable, "-c", GENERATE, str(folder), precision]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout
        assert child.stdout.readline()
        seconds = time.perf_counter() - start
        assert child.stdout.readline()
        return seconds, pss_mb(child.pid)


def _start_peer(path: Path) -> float:
    """In this process, so starting Python does not count against it."""
    start = time.perf_counter()
    with _llama_cpp.sequences(path, threads=len(os.sched_getaffinity(0)), flash=True) as peer:
        peer.append([PROMPT])
        return time.perf_counter() - start


def _narrow_decoding() -> Result:
    model = pyinterp.load_model(_exported.smollm2_folder())
    matrices = {n: w for n, w in model.weights.items() if w.dim() == 2 and n.endswith(".weight")}
    copies = {name: pyinterp._C.copy_of_weight(weight).clone() for name, weight in matrices.items()}
    with pyinterp.Tenant(model) as narrow, pyinterp.Tenant(model, weights=copies) as wide:
        tenants = {"bfloat16": narrow, "float32": wide}
        for tenant in tenants.values():
            tenant.interpreter.call(pyinterp.set_num_threads, 1)
        assert narrow.score(PROMPT).equal(wide.score(PROMPT))
        best = best_of(
            {k: functools.partial(seconds_per_token, [t]) for k, t in tenants.items()}, 8
        )
    note = ", ".join(f"held in {k} {1 / seconds:.0f} tokens/s" for k, seconds in best.items())
    case = "SmolLM2-135M as exported by default: decoding on one thread"
    return Result(case, best["float32"] / best["bfloat16"], "x float32", at_least=1.6, note=note)
