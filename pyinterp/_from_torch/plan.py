"""What `pyinterp export` needs to know about one model."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import torch

from pyinterp._program.folder import Manifest

Tensors = dict[str, Any]


@dataclass
class Plan:
    model: Any  # from transformers
    manifest: Manifest
    # It takes the place of the model's own `forward`. A module around the model would put its
    # name before every path, and adapters and weights files would no longer match.
    forward: Callable[..., Any]
    example: Tensors
    dynamic_shapes: dict[str, Any]
    # Inputs of other shapes, with the outputs of the unchanged model. One instance gets them all.
    trials: list[tuple[Tensors, Tensors]]
    processor: Any  # the tokenizer or the like, if the model has one
    state: Collection[str] = ()  # The buffers that start as zeros, whatever they hold here.
    text: dict[str, Any] = field(default_factory=dict)  # what settings.py resolved

    def export(self) -> Any:
        self.model.forward = self.forward
        try:
            return torch.export.export(
                self.model, (), self.example, dynamic_shapes=self.dynamic_shapes, strict=False
            )
        finally:
            del self.model.forward


def random_tokens(model: Any, batch: int, length: int) -> Any:
    vocabulary = model.config.get_text_config(decoder=True).vocab_size
    return torch.randint(vocabulary // 4, vocabulary // 2, (batch, length))


def padded_tokens(model: Any, batch: int, length: int) -> Tensors:
    """A batch in which every text but the first is padded."""
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, length // 2 + 1 :] = 0
    return {"input_ids": random_tokens(model, batch, length), "attention_mask": mask}


def checked_length(wanted: int | None, default: int, model: Any) -> int:
    config = model.config.get_text_config(decoder=True)
    limit: int | None = getattr(config, "max_position_embeddings", None)
    limit = limit or getattr(config, "max_target_positions", None)
    if limit is None or limit < 1:  # Models with relative positions have no limit.
        return wanted or default
    limit -= _first_position(model)
    if wanted is not None and wanted > limit:
        raise ValueError(f"--max-length is {wanted}, and the model has only {limit} positions")
    return wanted or min(default, limit)


def _first_position(model: Any) -> int:
    """RoBERTa and its relatives number their positions from just after the padding's index."""
    for module in model.modules():
        padding = getattr(module, "padding_idx", None)
        table = getattr(module, "position_embeddings", None)
        if padding is not None and getattr(table, "padding_idx", None) == padding:
            return int(padding) + 1
    return 0
