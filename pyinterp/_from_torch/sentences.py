"""Exports a sentence-transformers model, with its pooling and what follows it in the graph."""

from typing import Any

import torch
from sentence_transformers import SentenceTransformer

from pyinterp._program.folder import EMBEDDING, Manifest

from .plan import Plan, Tensors, checked_length, padded_tokens

OUTPUT = "sentence_embedding"


def plan(source: str, dtype: Any, max_length: int | None) -> Plan:
    whole = SentenceTransformer(source, device="cpu").to(dtype).eval()
    encoder, *later = whole
    model = encoder.auto_model
    max_length = checked_length(max_length, whole.max_seq_length, model)
    prefix = whole.prompts.get(whole.default_prompt_name) or ""
    if prefix and not all(getattr(module, "include_prompt", True) for module in later):
        raise ValueError("its pooling leaves out the prompt's tokens, which is not supported")
    samples = [padded_tokens(model, 1, 7), padded_tokens(model, 3, 4)]
    width = whole.truncate_dim  # None keeps all. `encode` applies it after the last module.
    trials = [(inputs, {OUTPUT: whole(dict(inputs))[OUTPUT][:, :width]}) for inputs in samples]
    model.sentence_head = torch.nn.Sequential(*later)
    original = model.forward
    model.config.use_cache = False  # Some embedding models are decoders.

    def forward(input_ids: Any, attention_mask: Any) -> Tensors:
        tokens = original(input_ids=input_ids, attention_mask=attention_mask)[0]
        features = {"token_embeddings": tokens, "attention_mask": attention_mask}
        embedding = model.sentence_head(features)[OUTPUT]
        if width is not None:
            embedding = embedding[:, :width]
        return {OUTPUT: embedding if dtype == torch.float32 else embedding.float()}

    sizes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC(max=max_length)}
    return Plan(
        model,
        Manifest(EMBEDDING, max_length, prefix),
        forward,
        example=padded_tokens(model, 2, 5),
        dynamic_shapes={"input_ids": sizes, "attention_mask": sizes},
        trials=trials,
        processor=whole.tokenizer,
    )
