"""Exports a sentence-transformers embedder or reranker, with all its modules in the graph."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Pooling
from transformers import AutoConfig
from transformers.utils import cached_file, has_file

from pyinterp._program.folder import EMBEDDING, OTHER, Manifest, read_json

from . import settings
from .plan import Plan, Tensors, checked_length, padded_tokens
from .references import embedded, long_length, reranked

CONFIG = "config_sentence_transformers.json"
KINDS = {"SentenceTransformer": SentenceTransformer, "CrossEncoder": CrossEncoder}


def plan(source: str, dtype: Any, max_length: int | None) -> Plan:
    whole = _load(source, dtype)
    resolved = settings.of_sentence_model(whole)
    encoder, *later = whole
    model, is_reranker = encoder.auto_model, isinstance(whole, CrossEncoder)
    max_length = checked_length(max_length, whole.max_seq_length, model)
    feature, output = ("scores", "logits") if is_reranker else ("sentence_embedding",) * 2
    width = getattr(whole, "truncate_dim", None)  # `encode` applies it after the last module.
    method = encoder.modality_config["message" if "messages" in resolved else "text"]
    if method["method"] != "forward" or not isinstance(method["method_output_name"], str):
        raise ValueError(f"its modality_config reads text by {method}, which is not supported")

    names = ["input_ids", "attention_mask"]
    if is_reranker and "token_type_ids" in whole.tokenizer.model_input_names:
        names += {"token_type_ids"} & set(inspect.signature(model.forward).parameters)
    if not all(getattr(module, "include_prompt", True) for module in later):
        names.append("pooling_mask")  # the attention mask, less the prompt's tokens
    # The long one first, since a short input makes some models give up their sparse attention.
    shapes = [(1, long_length(model, max_length)), (1, 7), (3, 4)]
    samples = [_inputs(model, names, *size) for size in shapes]
    trials = [(each, {output: _unpadded(whole, each, feature)[:, :width]}) for each in samples]
    answers = (reranked if is_reranker else embedded)(whole, max_length)
    head = torch.nn.Sequential(*later)
    if later:
        model.sentence_head = head
    original = model.forward
    model.config.use_cache = False  # Some of these models are decoders.

    def forward(**inputs: Any) -> Tensors:
        mask, pooled = inputs["attention_mask"], inputs.pop("pooling_mask", None)
        with _logits_of_last_tokens(encoder, mask):
            result = original(**inputs)[method["method_output_name"]]
        features = {encoder.module_output_name: result, "attention_mask": mask}
        # Pooling takes the prompt's length as a plain number, which a graph would fix for ever.
        with mock.patch.object(Pooling, "_exclude_prompt_from_mask", lambda *_: pooled):
            features["prompt_length"] = int(pooled is not None)
            result = (head(features) if later else features)[feature]
        if width is not None:
            result = result[:, :width]
        return {output: result if dtype == torch.float32 else result.float()}

    # Export takes the names of a program's parameters from the signature.
    parameters = [inspect.Parameter(n, inspect.Parameter.POSITIONAL_OR_KEYWORD) for n in names]
    forward.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    sizes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC(max=max_length)}
    prefix = whole.prompts.get(whole.default_prompt_name) or ""
    return Plan(
        model,
        Manifest(OTHER if is_reranker else EMBEDDING, max_length, prefix),
        forward,
        example=_inputs(model, names, 2, 5),
        dynamic_shapes=dict.fromkeys(names, sizes),
        trials=trials,
        processor=whole.tokenizer,
        text=resolved,
        answers=answers,
    )


def _load(source: str, dtype: Any) -> Any:
    config = read_json(Path(cached_file(source, CONFIG))) if has_file(source, CONFIG) else {}
    architectures = AutoConfig.from_pretrained(source).architectures or [""]
    classifies = architectures[0].endswith("ForSequenceClassification")
    kind = config.get("model_type", "CrossEncoder" if classifies else "SentenceTransformer")
    if kind not in KINDS:
        raise ValueError(f"its model_type is {kind}, and only {' and '.join(KINDS)} are supported")
    # Converting it after loading would also round the buffers, such as RoPE's frequencies.
    whole = KINDS[kind](source, device="cpu", model_kwargs={"dtype": dtype})
    for module in list(whole)[1:]:
        module.to(dtype)
    return whole.eval()


def _inputs(model: Any, names: list[str], batch: int, length: int) -> Tensors:
    inputs = padded_tokens(model, batch, length)
    mask = inputs["attention_mask"]
    if isinstance(padding := getattr(model.config, "pad_token_id", None), int):
        inputs["input_ids"].masked_fill_(mask == 0, padding)
    inputs["pooling_mask"] = mask * (torch.arange(length) > 0)
    inputs["token_type_ids"] = torch.zeros_like(mask)
    return {name: inputs[name] for name in names}


def _unpadded(whole: Any, inputs: Tensors, feature: str) -> Any:
    """The unchanged model's result for each text alone, so that no side of padding matters."""
    results = []
    for index, length in enumerate(inputs["attention_mask"].sum(1).tolist()):
        features = {name: tensor[index : index + 1, :length] for name, tensor in inputs.items()}
        if features.pop("pooling_mask", None) is not None:
            features["prompt_length"] = 1
        results.append(whole(features)[feature])
    return torch.cat(results)


@contextmanager
def _logits_of_last_tokens(encoder: Any, mask: Any) -> Iterator[None]:
    """A causal reranker reads the last position's logits, and our batches are padded at the end."""
    if encoder.transformer_task != "text-generation":
        yield
        return

    def keep_last(_: Any, args: tuple[Any, ...]) -> Any:
        return args[0].gather(1, (mask.sum(1) - 1).view(-1, 1, 1).expand(-1, 1, args[0].shape[2]))

    with encoder.auto_model.get_output_embeddings().register_forward_pre_hook(keep_last):
        yield
