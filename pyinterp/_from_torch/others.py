"""Exports a model of text, images or sound as it is, with a dynamic batch and length."""

import inspect
from typing import Any

import torch
import transformers

from pyinterp._program.folder import OTHER, Manifest

from .plan import Plan, Tensors, checked_length, padded_tokens, random_tokens
from .references import classified, long_length

DEFAULT_LENGTH = 512
DEFAULT_IMAGE_SIZE = 224
MAIN_INPUTS = ("input_ids", "pixel_values", "input_values", "input_features")
TOKEN_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "decoder_input_ids")


def plan(source: str, dtype: Any, max_length: int | None) -> Plan:
    config = transformers.AutoConfig.from_pretrained(source)
    kind = getattr(transformers, next(iter(config.architectures or []), ""), transformers.AutoModel)
    model = kind.from_pretrained(source, dtype=dtype).eval()
    if model.main_input_name not in MAIN_INPUTS:
        raise ValueError(
            f"{type(model).__name__} takes {model.main_input_name}, of which there is no example "
            "here; export it with torch.export.export, and load the .pt2 file"
        )
    processor = _processor(source)
    original = model.forward
    options = {"use_cache": False} if "use_cache" in inspect.signature(original).parameters else {}

    def forward(**inputs: Any) -> Tensors:
        inputs = {key: x.to(dtype) if _is_wider(x, dtype) else x for key, x in inputs.items()}
        outputs = original(**inputs, **options)
        tensors = {key: y for key, y in outputs.items() if isinstance(y, torch.Tensor)}
        return {key: y.float() if _is_half(y) else y for key, y in tensors.items()}

    example = _inputs(model, processor, 2, 5)
    # Export takes the names of a program's parameters from the signature.
    by_name = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(name, by_name) for name in example])
    forward.__signature__ = signature  # type: ignore[attr-defined]

    if any(name in TOKEN_INPUTS for name in example):
        usual = getattr(processor, "model_max_length", DEFAULT_LENGTH)
        max_length = checked_length(max_length, usual if usual < 1e9 else DEFAULT_LENGTH, model)
    elif max_length is not None:
        raise ValueError("--max-length counts tokens, and this model takes none")
    dynamic, static = torch.export.Dim.DYNAMIC, torch.export.Dim.STATIC
    lengths = dict.fromkeys(TOKEN_INPUTS, dynamic(max=max_length)) | {"input_values": dynamic}
    samples = [_inputs(model, processor, 1, 7), _inputs(model, processor, 3, 4)]
    if max_length is not None and model.main_input_name == "input_ids":
        # First, since a short input makes some models give up their sparse attention for good.
        length = long_length(model, max_length) - config.is_encoder_decoder
        samples.insert(0, _inputs(model, processor, 1, length))
    trials, answers = [(inputs, forward(**inputs)) for inputs in samples], []
    is_classifier = kind.__name__.endswith("ForSequenceClassification")
    takes_text = isinstance(processor, transformers.PreTrainedTokenizerBase)
    if is_classifier and takes_text and max_length and not config.is_encoder_decoder:
        answers = classified(model, processor, max_length)
    return Plan(
        model,
        Manifest(OTHER, max_length),
        forward,
        example,
        dynamic_shapes={name: {0: dynamic, 1: lengths.get(name, static)} for name in example},
        trials=trials,
        answers=answers,
        processor=processor,
    )


def _is_wider(tensor: Any, dtype: Any) -> bool:
    return bool(tensor.is_floating_point() and tensor.dtype != dtype)


def _is_half(tensor: Any) -> bool:
    return tensor.dtype in (torch.float16, torch.bfloat16)


def _processor(source: str) -> Any:
    try:
        return transformers.AutoProcessor.from_pretrained(source, trust_remote_code=False)
    except OSError, ValueError, ImportError:  # It has none, or needs Pillow or the like for it.
        return None


def _inputs(model: Any, processor: Any, batch: int, length: int) -> Tensors:
    config, main = model.config, model.main_input_name
    inputs: Tensors = {}
    if main == "input_ids":
        inputs |= padded_tokens(model, batch, length)
        wants_types = "token_type_ids" in getattr(processor, "model_input_names", ())
        if wants_types and "token_type_ids" in inspect.signature(model.forward).parameters:
            inputs["token_type_ids"] = torch.zeros(batch, length, dtype=torch.int64)
    if main == "pixel_values" or (main == "input_ids" and hasattr(config, "vision_config")):
        vision = getattr(config, "vision_config", getattr(config, "encoder", config))
        size = getattr(vision, "image_size", DEFAULT_IMAGE_SIZE)
        sides = (size, size) if isinstance(size, int) else size
        inputs["pixel_values"] = torch.randn(batch, getattr(vision, "num_channels", 3), *sides)
    if main == "input_values":
        inputs[main] = torch.randn(batch, 2000 * length)
    if main == "input_features":
        inputs[main] = torch.randn(batch, config.num_mel_bins, 2 * config.max_source_positions)
    if config.is_encoder_decoder and hasattr(config.get_text_config(decoder=True), "vocab_size"):
        inputs["decoder_input_ids"] = random_tokens(model, batch, length + 1)
    return inputs
