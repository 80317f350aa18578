"""Asks the libraries that loaded a model how they treat its text, and saves the answers."""

import json
from pathlib import Path
from typing import Any

import transformers

from pyinterp._program.folder import TEXT_SETTINGS

from .plan import Plan


def write(plan: Plan, folder: Path) -> None:
    resolved = dict(plan.text)
    if plan.model.can_generate():
        # transformers ignores a field that it does not know. It may know more of them than we do.
        saved, known = plan.model.generation_config.to_diff_dict(), transformers.GenerationConfig()
        resolved["generation_fields"] = sorted(name for name in saved if hasattr(known, name))
    text = json.dumps(resolved, indent=2, ensure_ascii=False)
    (folder / TEXT_SETTINGS).write_text(text + "\n", encoding="utf-8")


def of_sentence_model(whole: Any) -> dict[str, Any]:
    """Of a SentenceTransformer or a CrossEncoder."""
    encoder, *later = whole
    if type(encoder).__name__ != "Transformer":
        raise ValueError(f"its first module is a {type(encoder).__name__}, not a Transformer")
    for name in ("query_length", "document_length", "query_expansion"):
        if getattr(encoder, name, None) is not None:
            raise _unsupported(name)
    options = {kind: dict(each) for kind, each in encoder.processing_kwargs.items()}
    variables = options.get("chat_template", {})
    sizes = {"padding", "truncation", "max_length"} & set(variables)
    for name in [*options.get("common", ()), *options.get("text", ()), *sizes]:
        if name not in ("padding_side", "pad_to_multiple_of", "logits_to_keep"):
            raise _unsupported(f"{name} in processing_kwargs")

    resolved = {"prompts": whole.prompts, "processing_kwargs": encoder.processing_kwargs}
    if "message" in encoder.modality_config:
        resolved["messages"] = {
            "parts": encoder.input_formatter.message_format == "structured",
            "restore_suffix": variables.pop("restore_suffix", True),
            "variables": variables,
        }
    for module in later:
        if type(module).__name__ == "Router":
            raise ValueError(
                "its Router treats queries and documents apart, which is not supported"
            )
        if type(module).__name__ == "Pooling":
            resolved["pooling"] = module.get_config_dict()
    if activation := getattr(whole, "activation_fn", None):
        resolved["activation_fn"] = type(activation).__name__
    return resolved


def _unsupported(name: str) -> ValueError:
    return ValueError(f"its sentence_bert_config.json sets {name}, which is not supported")
