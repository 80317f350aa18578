"""Tenants that generate on cue. Their prompt is cached, so that only decoding is timed."""

import itertools
import json
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

import pyinterp

CONTEXT = 128
PROMPT: list[int] = np.tile(np.arange(1000, 1008), CONTEXT // 8).tolist()


def use_one_core() -> None:
    """Starts this process again on one core, since pyinterp has already counted the cores."""
    cores = os.sched_getaffinity(0)
    if len(cores) > 1:
        os.sched_setaffinity(0, [max(cores)])
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def write_adapter(
    model_folder: Path, folder: Path, seed: int, rank: int = 8, everywhere: bool = False
) -> Path:
    """A random adapter in PEFT's format, on q and v or else on every linear layer."""
    config = json.loads((model_folder / "config.json").read_text())
    width, random = config["hidden_size"], np.random.default_rng(seed)
    keys, inner = config["num_key_value_heads"] * config["head_dim"], config["intermediate_size"]
    shapes = {"self_attn.q_proj": (width, width), "self_attn.v_proj": (keys, width)}
    if everywhere:
        shapes |= {"self_attn.k_proj": (keys, width), "self_attn.o_proj": (width, width)}
        shapes |= {"mlp.gate_proj": (inner, width), "mlp.up_proj": (inner, width)}
        shapes |= {"mlp.down_proj": (width, inner)}
    factors = {}
    for layer, (name, (rows, columns)) in itertools.product(
        range(config["num_hidden_layers"]), shapes.items()
    ):
        prefix = f"base_model.model.model.layers.{layer}.{name}"
        for factor, shape in {"lora_A": (rank, columns), "lora_B": (rows, rank)}.items():
            factors[f"{prefix}.{factor}.weight"] = random.standard_normal(shape, np.float32) / 100
    folder.mkdir()
    save_file(factors, folder / "adapter_model.safetensors")
    targets = [name.partition(".")[2] for name in shapes]
    settings = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": targets}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    return folder


class Speaker:
    """A tenant that continues one prompt, as often as it is told to."""

    def __init__(self, tenant: pyinterp.Tenant, prompt: Sequence[int] = PROMPT) -> None:
        self._tenant, self._prompt = tenant, prompt
        self.go(1)

    def go(self, tokens: int) -> None:
        # When it was told to go, and each token since. No thread has to wake to note these.
        self.times = times = [time.perf_counter()]
        completion = self._tenant._completion(
            self._prompt, max_new_tokens=tokens, temperature=0, ignore_eos=True
        )
        self._request = self._tenant._submit(
            lambda request: completion.work(request, lambda _: times.append(time.perf_counter()))
        )

    def wait(self) -> None:
        self._request.result(timeout=300)

    def gaps(self) -> NDArray[Any]:
        return np.diff(self.times)

    def close(self) -> None:
        self._request.abandon()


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

    def adapter(self, index: int, rank: int = 8, everywhere: bool = False) -> Path:
        folder = self._scratch / f"adapter_{index}_{rank}_{everywhere}"
        if not folder.exists():
            write_adapter(self._folder, folder, index, rank, everywhere)
        return folder

    def file(self, name: str, source: str) -> Path:
        path = self._scratch / f"{name}.py"
        path.write_text(f"import pyinterp\n{source}")
        return path

    def tenant(self, **options: Any) -> pyinterp.Tenant:
        return self.enter_context(pyinterp.Tenant(self.model, **options))

    def speakers(self, count: int, **options: Any) -> list[Speaker]:
        tenants = [self.tenant(adapter=self.adapter(i), **options) for i in range(count)]
        return start_speakers(self, tenants)
