"""What applications ask of the server: thousands of adapters, several choices, and reranking.

The servers and the peer use all cores. The two sides of each ratio take turns.
"""

import contextlib
import functools
import http.client
import itertools
import json
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import _exported, _servers
from benchmarks._speakers import write_adapter
from benchmarks.harness import (
    CannotRunError,
    Result,
    best_of,
    elapsed,
    installed,
    pss_mb,
    then_rest,
)

ADAPTERS, DISTINCT, MAX_LOADED = 5000, 12, 8


def post(servers: _servers.Servers, path: str, **body: object) -> Any:
    connection = http.client.HTTPConnection("127.0.0.1", servers.ports[0])
    with contextlib.closing(connection):
        connection.request("POST", path, json.dumps(body))
        reply = connection.getresponse()
        if reply.status != 200:
            raise RuntimeError(reply.read())
        return json.load(reply)


def _fill(folder: Path, model: Path, count: int) -> Path:
    """Past the first few, whose first tokens are timed, the adapters' files are hard links."""
    folder.mkdir()
    for index in range(count):
        if index < DISTINCT:
            write_adapter(model, folder / str(index), index)
        else:
            (folder / str(index)).mkdir()
            for file in (folder / str(index % DISTINCT)).iterdir():
                (folder / str(index) / file.name).hardlink_to(file)
    return folder


def many_adapters() -> Iterator[Result]:
    model, salts = _exported.smollm2_folder(), itertools.count()

    def serving(folder: Path) -> contextlib.AbstractContextManager[_servers.Servers]:
        top = f"defaults.model = {json.dumps(str(model))}\nfolder.path = {json.dumps(str(folder))}"
        return _servers.ours(model, [], top=f"{top}\nfolder.max_loaded = {MAX_LOADED}")

    def first_token(index: int) -> float:
        body = {"model": str(index), "prompt": "Name three rivers.", "max_tokens": 1}
        salt = str(next(salts))  # A loaded tenant must not gain from its cached prefix.
        return elapsed(lambda: post(servers, "/v1/completions", **body, cache_salt=salt))

    with tempfile.TemporaryDirectory() as scratch:
        one, many = (_fill(Path(scratch, str(count)), model, count) for count in (1, ADAPTERS))
        start = time.perf_counter()
        with serving(one):
            with_one = time.perf_counter() - start
        start = time.perf_counter()
        with serving(many) as servers:
            later = time.perf_counter() - start - with_one
            note = f"with one, ready in {with_one:.1f} s"
            yield Result("5,000 adapters: ready later than with one", later, "s", 2, note=note)

            first_token(0)  # The model's own first request packs its weights.
            times = [(first_token(index), first_token(index)) for index in range(1, DISTINCT)]
            cold, warm = (statistics.median(each) * 1e3 for each in zip(*times, strict=True))
            case = "First token of a cold rank-8 adapter, after a loaded one's"
            yield Result(case, cold - warm, "ms", 100, note=f"{cold:.0f} and {warm:.0f} ms")

            sizes = []
            for indices in range(100, 130), range(200, 300):
                for index in indices:
                    first_token(index)
                sizes.append(pss_mb(servers.pids[0]))
            note = f"{sizes[0]:.0f} MB PSS before, with max_loaded = {MAX_LOADED}"
            yield Result("Growth over 100 more adapters", sizes[1] - sizes[0], "MB", 30, note=note)


def choices() -> Iterator[Result]:
    random = np.random.default_rng(0)
    with _servers.ours(_exported.smollm2_folder(), [{"precision": "int8"}]) as servers:

        def ask(n: int) -> float:
            prompt = random.integers(
                1000, 30000, 1000
            ).tolist()  # a new one, so that none is cached
            body = {"model": "t0", "prompt": prompt, "max_tokens": 16, "ignore_eos": True}
            return elapsed(lambda: post(servers, "/v1/completions", **body, temperature=1, n=n))

        best = best_of({n: functools.partial(ask, n) for n in (1, 8)}, rounds=4)
    case = "n=8 after 1,000 tokens, 16 new tokens each, in int8"
    yield Result(case, best[8] / best[1], "x n=1", 1.5, note=f"{best[8]:.2f} and {best[1]:.2f} s")


def reranking() -> Iterator[Result]:
    if not installed("sentence_transformers"):
        raise CannotRunError("the peer for reranking is sentence-transformers")
    import torch
    from sentence_transformers import CrossEncoder

    torch.set_num_threads(os.process_cpu_count())
    peer, random = CrossEncoder(_exported.RERANKER, device="cpu"), np.random.default_rng(0)
    words = (
        "the river runs north through a wide valley, past old towns and farms to the sea".split()
    )
    passages = [" ".join(random.choice(words, random.integers(30, 100))) for _ in range(50)]
    query = "Which river runs north?"
    pairs = [(query, passage) for passage in passages]
    with _servers.ours(_exported.reranker_folder(), [{}]) as servers:
        ours = functools.partial(
            post, servers, "/v1/rerank", model="t0", query=query, documents=passages
        )
        runs = {
            size: functools.partial(peer.predict, pairs, batch_size=size) for size in (8, 16, 32)
        }
        scores = {row["index"]: row["relevance_score"] for row in ours()["results"]}
        np.testing.assert_allclose([scores[index] for index in range(50)], runs[8](), atol=1e-4)
        turns = (runs | {0: ours}).items()
        timers = {key: then_rest(functools.partial(elapsed, run)) for key, run in turns}
        best = best_of(timers, rounds=5)
    seconds, fastest = best.pop(0), min(best.values())
    note = f"{seconds * 1e3:.0f} ms; the peer {fastest * 1e3:.0f} ms at its best batch size"
    case = "Reranking 50 passages of 30 to 100 words over HTTP"
    yield Result(case, fastest / seconds, "x CrossEncoder", at_least=1.2, note=note)


def run() -> Iterator[Result]:
    del os.environ["OMP_NUM_THREADS"]  # for the servers
    yield from many_adapters()
    yield from choices()
    yield from reranking()
