"""What `pyinterp export` needs to know about one model."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from pyinterp._program.folder import Manifest

Tensors = dict[str, Any]


class Answer(NamedTuple):
    """What a method of Tenant must give for real text: a tensor, or for `generate` its tokens."""

    method: str
    arguments: tuple[Any, ...]
    expected: Any
    prompt_tokens: list[int] | None = None


class References(NamedTuple):
    """What the check needs of a plan, which is not the model."""

    task: str
    trials: list[tuple[Tensors, Tensors]]
    answers: list[Answer]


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
    answers: list[Answer] = field(default_factory=list)
    # The next way to try, if the model cannot be traced in this one or its graph is not accepted.
    fallback: Callable[[], Plan] | None = None
    accepts: Callable[[Any], bool] = lambda exported: True

    def export(self) -> Any:
        _fix_rope(self.model, self.manifest.max_length)
        self.model.forward = self.forward
        try:
            exported = torch.export.export(
                self.model,
                (),
                self.example,
                dynamic_shapes=self.dynamic_shapes,
                strict=False,
                # Or it refuses conditions on the length that always hold, but that it cannot prove.
                prefer_deferred_runtime_asserts_over_guards=bool(self.state),
            )
        except GuardOnDataDependentSymNode as error:
            places = "".join(re.findall(r"Caused by:.*?( \(\S+\.py:\d+ in \w+\))", str(error)))
            raise ValueError(
                f"its code branches on a tensor's values{places}, which torch.export cannot trace"
            ) from error
        finally:
            del self.model.forward
        if self.state:
            # Export assumes that a call has two tokens or more, and so asserts that none starts at
            # the cache's last position. `index_copy_` checks the true bound.
            assertion = torch.ops.aten._assert_scalar.default
            for node in exported.graph.find_nodes(op="call_function", target=assertion):
                exported.graph.erase_node(node)
            exported.graph_module.recompile()
        return exported


def rope_settings(model: Any) -> list[dict[str, Any]]:
    """A model may have one setting for all its layers, or one for each kind of layer."""
    rope = getattr(model.config.get_text_config(decoder=True), "rope_parameters", None) or {}
    return [
        each for each in (rope, *rope.values()) if isinstance(each, dict) and "rope_type" in each
    ]


def _fix_rope(model: Any, max_length: int | None) -> None:
    """Skip the test by which a RoPE changes its frequencies, where no input is long enough.

    Dynamic scaling starts past the model's context, and its test cannot be traced. LongRoPE's
    would make the frequencies state.
    """
    fixed = {"dynamic"}
    limits = [each.get("original_max_position_embeddings") for each in rope_settings(model)]
    if max_length and all(max_length <= limit for limit in limits if limit):
        fixed.add("longrope")
    for module in model.modules():
        kind = getattr(module, "rope_type", None)
        if isinstance(kind, dict):
            module.rope_type = {key: "default" if x in fixed else x for key, x in kind.items()}
        elif kind in fixed:
            module.rope_type = "default"


def random_tokens(model: Any, batch: int, length: int) -> Any:
    vocabulary = model.config.get_text_config(decoder=True).vocab_size
    return torch.randint(vocabulary // 4, vocabulary // 2, (batch, length))


def padded_tokens(model: Any, batch: int, length: int) -> Tensors:
    """A batch in which every text but the first is padded."""
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, length // 2 + 1 :] = 0
    return {"input_ids": random_tokens(model, batch, length), "attention_mask": mask}


def checked_length(wanted: int | None, default: int, model: Any) -> int:
    limit = own_length(model)
    if limit is None:
        return wanted or default
    if wanted is not None and wanted > limit:
        raise ValueError(f"--max-length is {wanted}, and the model has only {limit} positions")
    return wanted or min(default, limit)


def own_length(model: Any) -> int | None:
    """The model's context. One with relative positions may have no limit."""
    config = model.config.get_text_config(decoder=True)
    for name in ("max_position_embeddings", "max_target_positions", "max_seq_len"):
        if (limit := getattr(config, name, None) or 0) > 0:
            return limit - _first_position(model)
    return None


def _first_position(model: Any) -> int:
    """RoBERTa and its relatives number their positions from just after the padding's index."""
    for module in model.modules():
        padding = getattr(module, "padding_idx", None)
        table = getattr(module, "position_embeddings", None)
        if padding is not None and getattr(table, "padding_idx", None) == padding:
            return int(padding) + 1
    return 0
