"""The cost of calling from a C++ host, and how its threads scale. The host is deploy/bench."""

import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from pyinterp import _C

from .dispatch import ROUNDS, numpy_add
from .harness import Result, best_of

HOST = Path(_C.__file__).parent.parent / "bin" / "deploy_bench"
LATENCIES = [
    ("session", "C++: acquire a session, call a Python no-op, release", 2.5),
    ("replicated", "C++: call a ReplicatedObj no-op", 2.5),
    ("typed", "C++: typed call of a no-op operator", 0.05),
]

type Host = subprocess.Popen[bytes]


def start() -> Host:
    return subprocess.Popen([HOST], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)


def ask(case: str, *hosts: Host) -> float:
    """The seconds per call when the hosts all run the case at once, until the slowest is done."""
    for host in hosts:
        assert host.stdin
        host.stdin.write(f"{case}\n".encode())
    return max(float(host.stdout.readline()) for host in hosts if host.stdout) / len(hosts)


def run() -> Iterator[Result]:
    if (missing := HOST.with_name("no-libpython.txt")).exists():
        print(missing.read_text(), end="")
        return
    numpy = numpy_add()
    with start() as host, start() as other:
        for case, title, target in LATENCIES:
            best = best_of({"numpy": numpy, "ours": partial(ask, case, host)}, ROUNDS)
            ratio, note = best["ours"] / best["numpy"], f"{best['ours'] * 1e9:.0f} ns"
            yield Result(title, ratio, "x np.add", at_most=target, note=note)

        ask("one_thread", host, other)  # Both have started before either is timed.
        best = best_of(
            {
                "threads": lambda: ask("two_threads", host),
                "processes": lambda: ask("one_thread", host, other),
            }
        )
    yield Result(
        "C++: two threads on two interpreters, Python-bound model",
        best["processes"] / best["threads"],
        "x two processes",
        at_least=0.9,
        note=f"{1 / best['threads']:.0f} calls/s",
    )
