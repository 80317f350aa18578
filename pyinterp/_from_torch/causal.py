"""Exports a causal language model with its KV cache as buffers."""

import inspect
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers

from pyinterp._program.folder import GENERATION, Manifest

from .kv_cache import BufferCache, only_attention_reads, own_layers
from .plan import Plan, Tensors, checked_length, own_length, random_tokens, rope_settings
from .references import generated, long_length, text_tokens

DEFAULT_LENGTH = 2048  # where the config names no context, or each step pays for all of it
PREFILL_CHUNK = 128


def plan(source: str, dtype: Any, max_length: int | None) -> Plan:
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=dtype).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    context = _context(max_length, model)
    layers = own_layers(model)
    long = text_tokens(model, tokenizer, long_length(model, context, at_least=256))
    trials = _trials(model, random_tokens(model, 1, 8)) + _trials(model, long)
    answers = generated(model, tokenizer, context)

    def with_cache(context: int, *, whole: bool, **choices: Any) -> Plan:
        cache = BufferCache(model, layers, context, whole=whole)
        length = torch.export.Dim("length", min=1, max=context)
        return Plan(
            model,
            Manifest(GENERATION, context),
            _forward(model, cache),
            example={"input_ids": random_tokens(model, 1, 3), "cache_position": torch.arange(3)},
            dynamic_shapes={"input_ids": {1: length}, "cache_position": {0: length}},
            trials=trials,
            processor=tokenizer,
            state=cache.buffers,
            answers=answers,
            **choices,
        )

    # A step should cost only what the filled positions do. The loader sees to that for ordinary
    # attention. For any other the graph does, unless the model branches on the cache's length.
    short = partial(with_cache, max_length or min(context, DEFAULT_LENGTH), whole=True)
    narrowed = partial(with_cache, context, whole=False, fallback=short)
    if model.config.get_text_config(decoder=True)._attn_implementation != "sdpa":
        return narrowed()
    return with_cache(context, whole=True, fallback=narrowed, accepts=only_attention_reads)


def _forward(model: Any, cache: BufferCache) -> Callable[..., Tensors]:
    original = model.forward
    takes_positions = "position_ids" in inspect.signature(original).parameters

    def forward(input_ids: Any, cache_position: Any) -> Tensors:
        inputs = {"input_ids": input_ids, "cache": cache.at(cache_position)}
        if takes_positions:
            inputs["position_ids"] = cache_position.unsqueeze(0)
        logits = original(**inputs, use_cache=True, logits_to_keep=1).logits
        if logits.shape[1] != 1:  # Some models ignore logits_to_keep.
            logits = logits[:, -1:]
        return {"logits": logits if logits.dtype == torch.float32 else logits.float()}

    return forward


def _context(wanted: int | None, model: Any) -> int:
    """Past its first context, LongRoPE turns every key anew, which a cache cannot follow."""
    length = checked_length(wanted, own_length(model) or DEFAULT_LENGTH, model)
    for setting in rope_settings(model):
        if setting["rope_type"] != "longrope":
            continue
        limit: int = setting["original_max_position_embeddings"]
        if wanted is not None and wanted > limit:
            raise ValueError(
                f"--max-length is {wanted}, and the model's LongRoPE changes its frequencies "
                f"after {limit} tokens, which the cache cannot follow"
            )
        length = min(length, limit)
    return length


def _trials(model: Any, tokens: Any) -> list[tuple[Tensors, Tensors]]:
    """A chunked prefill and then single tokens, against one run that has no cache."""
    count = tokens.shape[1]
    logits = model(input_ids=tokens, use_cache=False, logits_to_keep=5).logits[:, -5:].clone()
    cuts = [*range(0, count - 4, PREFILL_CHUNK), count - 4, count - 2, count - 1, count]
    return [
        (
            {"input_ids": tokens[:, start:end], "cache_position": torch.arange(start, end)},
            {"logits": logits[:, None, end - count - 1]} if end >= count - 4 else {},
        )
        for start, end in itertools.pairwise(cuts)
    ]
