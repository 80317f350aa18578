"""Eight tenants of SmolLM2-135M on eight threads, from a C++ host and from Python.

PYINTERP_TENANT_BENCH names another build of deploy/bench/tenant_bench.cpp, as against a wheel.
"""

import os
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks import _exported
from benchmarks._speakers import Stage
from benchmarks.embedding import HOST
from benchmarks.harness import CannotRunError, Result, best_of, use_all_cores


def run() -> Iterator[Result]:
    use_all_cores()
    folder, pipe = _exported.smollm2_folder(), subprocess.PIPE
    program = os.environ.get("PYINTERP_TENANT_BENCH", HOST.with_name("tenant_bench"))
    if not os.path.exists(program):
        raise CannotRunError("this Python has no libpython")
    answers = set()
    with (
        Stage(folder) as stage,
        subprocess.Popen([program, folder], stdin=pipe, stdout=pipe, text=True) as host,
    ):
        tenants = [stage.tenant(precision="int8") for _ in range(8)]

        def tokens(i: int) -> list[int]:
            pieces = tenants[i].generate([100 + i, 200 + i], max_new_tokens=48, ignore_eos=True)
            return [piece.token for piece in pieces]

        def from_python() -> float:
            start = time.perf_counter()
            with ThreadPoolExecutor(8) as threads:
                answers.add(tuple(t for each in threads.map(tokens, range(8)) for t in each))
            return time.perf_counter() - start

        def from_cpp() -> float:
            assert host.stdin and host.stdout
            print(file=host.stdin, flush=True)
            seconds, *found = host.stdout.readline().split()
            answers.add(tuple(map(int, found)))
            return float(seconds)

        best = best_of({"Python": from_python, "C++": from_cpp}, rounds=10)
    assert len(answers) == 1, "C++ and Python got different tokens"
    note = f"{8 * 48 / best['C++']:.0f} tokens/s in all"
    ratio = best["Python"] / best["C++"]
    yield Result(
        "C++: 8 tenants generating on 8 threads", ratio, "x Python", at_least=0.95, note=note
    )
