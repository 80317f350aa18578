"""Exports a causal language model with its cache of keys and values as buffers."""

import copy
from typing import Any

import torch
import transformers
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

from pyinterp._program.folder import GENERATION, Manifest

from .plan import Plan, Tensors, checked_length, random_tokens

DEFAULT_LENGTH = 2048
# For each tensor of a cache's layer, the name that transformers' own export gives its buffer.
BUFFERS = {"keys": "key_cache", "values": "value_cache", "cumulative_length": "cumulative_length"}


def plan(source: str, dtype: Any, max_length: int | None) -> Plan:
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=dtype).eval()
    max_length = _cache_length(max_length, model)
    trials = _trials(model)
    cache = _static_cache(model, max_length)
    for index, layer in enumerate(cache.layers):
        if not isinstance(layer, transformers.StaticLayer):
            raise ValueError(
                f"layer {index} keeps a {type(layer).__name__}, and only a cache of keys and "
                "values can be exported"
            )
        for attribute, name in BUFFERS.items():
            model.register_buffer(f"{name}_{index}", getattr(layer, attribute), persistent=False)
    original = model.forward

    def forward(input_ids: Any, cache_position: Any) -> Tensors:
        # Export swaps the buffers for stand-ins, and the cache must write to those.
        for index, layer in enumerate(cache.layers):
            for attribute, name in BUFFERS.items():
                setattr(layer, attribute, getattr(model, f"{name}_{index}"))
            layer.cumulative_length.copy_(cache_position[0])
        logits = original(input_ids=input_ids, cache=cache, use_cache=True, logits_to_keep=1).logits
        if logits.shape[1] != 1:  # Some models ignore logits_to_keep.
            logits = logits[:, -1:]
        return {"logits": logits if dtype == torch.float32 else logits.float()}

    length = torch.export.Dim("length", min=1, max=max_length)
    return Plan(
        model,
        Manifest(GENERATION, max_length),
        forward,
        example={"input_ids": random_tokens(model, 1, 3), "cache_position": torch.arange(3)},
        dynamic_shapes={"input_ids": {1: length}, "cache_position": {0: length}},
        trials=trials,
        processor=transformers.AutoTokenizer.from_pretrained(source),
    )


def _cache_length(wanted: int | None, model: Any) -> int:
    """Past its first context, LongRoPE turns every key anew, which a cache cannot follow."""
    length = checked_length(wanted, DEFAULT_LENGTH, model)
    rope = getattr(model.config.get_text_config(decoder=True), "rope_parameters", None) or {}
    # A model may have one setting for all its layers, or one for each kind of layer.
    for setting in (rope, *rope.values()):
        if not isinstance(setting, dict) or setting.get("rope_type") != "longrope":
            continue
        limit: int = setting["original_max_position_embeddings"]
        if wanted is not None and wanted > limit:
            raise ValueError(
                f"--max-length is {wanted}, and the model's LongRoPE changes its frequencies "
                f"after {limit} tokens, which the cache cannot follow"
            )
        length = min(length, limit)
    return length


def _static_cache(model: Any, max_length: int) -> Any:
    """The cache that transformers itself exports with, in which no layer has a sliding window."""
    settings = model.generation_config
    model.generation_config = copy.deepcopy(settings)
    model.generation_config.use_cache = True
    model.generation_config.cache_implementation = "static"
    try:
        return TorchExportableModuleWithStaticCache(model, 1, max_length).static_cache
    finally:
        model.generation_config = settings


def _trials(model: Any) -> list[tuple[Tensors, Tensors]]:
    """A prompt in two pieces and then single tokens, against one run that has no cache."""
    tokens = random_tokens(model, 1, 10)
    logits = model(input_ids=tokens, use_cache=False).logits
    return [
        (
            {"input_ids": tokens[:, start:end], "cache_position": torch.arange(start, end)},
            {"logits": logits[:, end - 1 : end]},
        )
        for start, end in [(0, 5), (5, 7), (7, 8), (8, 9), (9, 10)]
    ]
