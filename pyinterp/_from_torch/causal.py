"""Exports a causal language model with its cache of keys and values as buffers."""

from typing import Any

import torch
import transformers
from transformers.cache_utils import DummyLayer, DynamicLayer, DynamicSlidingWindowLayer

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
    slots = {
        f"{name}_{index}": (layer, attribute)
        for index, layer in enumerate(cache.layers)
        if layer.keys is not None
        for attribute, name in BUFFERS.items()
    }
    for name, (layer, attribute) in slots.items():
        model.register_buffer(name, getattr(layer, attribute), persistent=False)
    original = model.forward

    def forward(input_ids: Any, cache_position: Any) -> Tensors:
        # Export swaps the buffers for stand-ins, and the cache must write to those.
        for name, (layer, attribute) in slots.items():
            setattr(layer, attribute, getattr(model, name))
            if attribute == "cumulative_length":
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
        state=slots,
    )


def _cache_length(wanted: int | None, model: Any) -> int:
    """Past its first context, LongRoPE turns every key anew, which a cache cannot follow."""
    own = getattr(model.config.get_text_config(decoder=True), "max_position_embeddings", None)
    fills_lazily = model.config._attn_implementation == "sdpa"
    length = checked_length(wanted, own if own and fills_lazily else DEFAULT_LENGTH, model)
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
    """A KV cache of fixed size, shaped like the one that the model makes for itself."""
    own = model(input_ids=random_tokens(model, 1, 2), use_cache=True).get("cache")
    if not isinstance(own, transformers.Cache):
        raise ValueError(f"{type(model).__name__} keeps no KV cache, so it cannot generate here")
    layers = []
    for index, layer in enumerate(own.layers):
        if type(layer) is DummyLayer:  # It has no attention, or reads another layer's cache.
            layers.append(layer)
            continue
        if type(layer) not in (DynamicLayer, DynamicSlidingWindowLayer):
            raise ValueError(
                f"layer {index} keeps a {type(layer).__name__}, and only a cache of keys and "
                "values can be exported"
            )
        static = transformers.StaticLayer(max_length)  # A sliding window is left to the mask.
        if layer.is_initialized:
            # Tracing reads only their shapes, so their memory is never touched.
            static.keys, static.values = (
                x.new_empty(1, x.shape[1], max_length, x.shape[3])
                for x in (layer.keys, layer.values)
            )
            static.device, static.is_initialized = layer.keys.device, True
        layers.append(static)
    return transformers.Cache(layers=layers)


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
