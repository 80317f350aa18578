"""Tenants that generate on cue, so that crowds of them can take turns after one prompt each."""

import itertools
import json
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

import pyinterp

CONTEXT = 128
# The model goes on repeating these, so it gives no end token.
PROMPT: list[int] = np.tile(np.arange(1000, 1008), CONTEXT // 8).tolist()


def use_one_core() -> None:
    """Starts this process again on one core, since pyinterp has already counted the cores."""
    cores = os.sched_getaffinity(0)
    if len(cores) > 1:
        os.sched_setaffinity(0, [max(cores)])
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def write_adapter(model_folder: Path, folder: Path, seed: int) -> Path:
    """A random rank-8 adapter on q and v, in PEFT's format."""
    config = json.loads((model_folder / "config.json").read_text())
    width, random = config["hidden_size"], np.random.default_rng(seed)
    outputs = {"q_proj": width, "v_proj": config["num_key_value_heads"] * config["head_dim"]}
    factors = {}
    for layer, (name, rows) in itertools.product(
        range(config["num_hidden_layers"]), outputs.items()
    ):
        prefix = f"base_model.model.model.layers.{layer}.self_attn.{name}"
        for factor, shape in {"lora_A": (8, width), "lora_B": (rows, 8)}.items():
            factors[f"{prefix}.{factor}.weight"] = random.standard_normal(shape, np.float32) / 100
    folder.mkdir()
    save_file(factors, folder / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": 8, "lora_alpha": 8, "target_modules": list(outputs)}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    return folder


class Speaker:
    """One call of `generate`, which stops after its first token and then goes on as it is told."""

    def __init__(self, tenant: pyinterp.Tenant, prompt: Sequence[int] = PROMPT) -> None:
        self.times = [time.perf_counter()]  # when it was last told to go, and each token since
        self.logits: NDArray[Any] | None = None  # the latest
        self._tokens_left = 1
        self._orders: SimpleQueue[int] = SimpleQueue()
        self._stops: SimpleQueue[None] = SimpleQueue()
        self._generation = tenant._generate(prompt, max_new_tokens=800, on_logits=self._note)

    def go(self, tokens: int) -> None:
        self.times = [time.perf_counter()]
        self._orders.put(tokens)

    def wait(self) -> None:
        self._stops.get(timeout=120)

    def gaps(self) -> NDArray[Any]:
        return np.diff(self.times)

    def close(self) -> None:
        self._generation.close()
        self._orders.put(-1)

    def _note(self, logits: NDArray[Any]) -> None:
        self.times.append(time.perf_counter())
        self.logits = logits
        self._tokens_left -= 1
        if self._tokens_left == 0:
            self._stops.put(None)
            self._tokens_left = self._orders.get()


def start_speakers(
    stack: ExitStack, tenants: Sequence[pyinterp.Tenant], prompt: Sequence[int] = PROMPT
) -> list[Speaker]:
    """They read their prompts at the same time. Each one's only gap is its time to first token."""
    speakers = [Speaker(tenant, prompt) for tenant in tenants]
    for speaker in speakers:
        stack.callback(speaker.close)
    for speaker in speakers:
        speaker.wait()
    return speakers


def seconds_per_token(speakers: Sequence[Speaker], tokens: int) -> float:
    """Has each say `tokens` more, and divides the time among all their tokens."""
    start = time.perf_counter()
    for speaker in speakers:
        speaker.go(tokens)
    for speaker in speakers:
        speaker.wait()
    return (time.perf_counter() - start) / (tokens * len(speakers))


class Stage(ExitStack):
    """Makes tenants of one model, each with an adapter of its own, and closes them at the end."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.model = pyinterp.load_model(folder)
        self._folder = folder
        self._scratch = Path(self.enter_context(tempfile.TemporaryDirectory()))

    def adapter(self, index: int) -> Path:
        folder = self._scratch / f"adapter_{index}"
        return folder if folder.exists() else write_adapter(self._folder, folder, index)

    def file(self, name: str, source: str) -> Path:
        path = self._scratch / f"{name}.py"
        path.write_text(f"import pyinterp\n{source}")
        return path

    def tenant(self, **options: Any) -> pyinterp.Tenant:
        return self.enter_context(pyinterp.Tenant(self.model, **options))

    def speakers(self, count: int, **options: Any) -> list[Speaker]:
        tenants = [self.tenant(adapter=self.adapter(i), **options) for i in range(count)]
        return start_speakers(self, tenants)
