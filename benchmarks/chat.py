"""Eight conversations over HTTP, each with its own adapter, beside llama-server with Q8_0.

Both run SmolLM2-135M on all cores, and we have default settings in int8. The peer has a slot for
each conversation and its prompt cache on, and gets the better of its two kinds of attention.
"""

import contextlib
import itertools
import json
import tempfile
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import _exported, _llama_server, _servers
from benchmarks._speakers import write_adapter
from benchmarks.engine import WORDS
from benchmarks.harness import Result, best_of, elapsed, use_all_cores

USERS = 8
# The system prompt's words (a token each), the turns, each turn's new tokens, and the target.
CASES = {
    "a 1,000-token system prompt each, 5 turns of 24 tokens": (1000, 5, 24, 2),
    "one short prompt each, 96 tokens": (12, 1, 96, 3),
}
_seeds = itertools.count()


def run() -> Iterator[Result]:
    use_all_cores()
    model = _exported.smollm2_folder()
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        adapters = [write_adapter(model, scratch / str(seed), seed) for seed in range(USERS)]
        tenants = [{"adapter": adapter, "precision": "int8"} for adapter in adapters]
        ours = stack.enter_context(_servers.ours(model, tenants)).ports[0]
        peers = [
            stack.enter_context(_llama_server.serving(model, adapters, 1536, flash))
            for flash in (False, True)
        ]
        for port in (ours, *peers):
            _seconds(port, port == ours, 12, 1, 2)
        for case, (words, turns, tokens, target) in CASES.items():
            timers = {
                port: partial(_seconds, port, port == ours, words, turns, tokens)
                for port in (ours, *peers)
            }
            best = best_of(timers, rounds=2)
            we, they = (USERS * turns * tokens / s for s in (best.pop(ours), min(best.values())))
            note = f"{we:.0f} and {they:.0f} tokens/s in all"
            yield Result(
                f"8 adapters, {case}", we / they, "x llama-server", at_least=target, note=note
            )


def _seconds(port: int, is_ours: bool, words: int, turns: int, tokens: int) -> float:
    """For new conversations, of which nothing is cached yet."""

    def converse(user: int, seed: int) -> None:
        random = np.random.default_rng(seed)
        chat = [{"role": "system", "content": " ".join(random.choice(WORDS, words))}]
        body: dict[str, Any] = {"messages": chat, "temperature": 0, "max_tokens": tokens}
        body["ignore_eos"] = True
        if is_ours:
            body["model"] = f"t{user}"
        else:
            body |= {"lora": [{"id": user, "scale": 1}], "id_slot": user, "cache_prompt": True}
        for _ in range(turns):
            chat.append({"role": "user", "content": " ".join(random.choice(WORDS, 12))})
            request = urllib.request.Request(
                f"http://127.0.0.1:{port}/v1/chat/completions",
                json.dumps(body).encode(),
                {"Content-Type": "application/json"},
            )
            with urllib.request.urlopen(request) as response:
                answer = json.load(response)
            assert answer["usage"]["completion_tokens"] == tokens
            chat.append(
                {"role": "assistant", "content": answer["choices"][0]["message"]["content"]}
            )

    with ThreadPoolExecutor(USERS) as users:
        return elapsed(lambda: list(users.map(converse, range(USERS), _seeds)))
