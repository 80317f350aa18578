"""How far SmolLM2-1.7B in int4 is from float32, beside llama.cpp's Q4_K_M, and its size."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

import pyinterp
from benchmarks import _exported, _llama_cpp, harness
from benchmarks.accuracy import PASSAGES
from benchmarks.harness import CannotRunError, Result, use_all_cores

TOKENS = 400
QUESTIONS = {
    1: "How do I cook lentils?",
    3: "What is ATP?",
    6: "Write a note that moves Thursday's review to the afternoon.",
    7: "How do I install it?",
    5: "Begin a story about a missed ferry.",
}
TEXTS = {
    "prose": "\n\n".join(PASSAGES),
    "code": Path(harness.__file__).read_text(),
    "chat": "".join(
        f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n{PASSAGES[i]}<|im_end|>\n"
        for i, question in QUESTIONS.items()
    ),
}


def run() -> Iterator[Result]:
    use_all_cores()
    if not _llama_cpp.available():
        raise CannotRunError("it needs llama.cpp, which `make bench-peers` installs")
    folder, int4_folder = _exported.large_folder(), _exported.large_folder("int4")
    peer_file = _llama_cpp.gguf_file(folder, "Q4_K_M")
    ours, theirs = (int4_folder / "model.safetensors").stat().st_size, peer_file.stat().st_size
    note = f"{ours / 1e6:.0f} MB and {theirs / 1e6:.0f} MB"
    yield Result("SmolLM2-1.7B int4: its weights", ours / theirs, "x Q4_K_M", 1.05, note=note)

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    threads = len(os.sched_getaffinity(0))
    with (
        pyinterp.Tenant(pyinterp.load_model(folder), timeout=None) as full,
        pyinterp.Tenant(pyinterp.load_model(int4_folder), timeout=None) as int4,
        _llama_cpp.sequences(peer_file, length=TOKENS, threads=threads) as peer,
    ):
        for kind, text in TEXTS.items():
            tokens = tokenizer.encode(text).ids[:TOKENS]
            expected = _every_rows_logits(full, tokens)
            peer.truncate(0)
            of_peer = _divergence(expected, np.array(peer.append([tokens], every_row=True)))
            of_ours = _divergence(expected, _every_rows_logits(int4, tokens))
            case = f"SmolLM2-1.7B int4: mean KL divergence, {len(tokens)} tokens of {kind}"
            note = f"{of_ours:.4f} and {of_peer:.4f} nats"
            yield Result(case, of_ours / of_peer, "x Q4_K_M", 1, note=note)


def _every_rows_logits(tenant: pyinterp.Tenant, tokens: list[int]) -> NDArray[np.float32]:
    chunks: list[pyinterp.Tensor] = []
    list(tenant._generate(tokens, on_logits=chunks.append, prompt_logprobs=0, max_new_tokens=0))
    logits = np.asarray(pyinterp.cat(chunks, 1)[0])
    assert len(logits) == len(tokens)
    return logits


def _divergence(expected: NDArray[np.float32], actual: NDArray[np.float32]) -> float:
    p, q = (pyinterp.tensor(logits).double().log_softmax(-1) for logits in (expected, actual))
    return float((p.exp() * (p - q)).sum(-1).mean())
