"""From texts to an encoder's inputs, in batches of bounded size."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import pyinterp
from pyinterp import Tensor

from .errors import ArgumentError
from .model import TextModel
from .prompts import check_characters, check_tokens, checked_ids

MAX_TEXTS = 2048
BATCH_TOKENS = 256  # with padding. A longer text goes alone.


def text_rows(model: TextModel, texts: Any, *, truncate: bool = True) -> list[list[int]]:
    if not isinstance(texts, list | tuple) or not 0 < len(texts) <= MAX_TEXTS:
        raise ArgumentError(f"texts must be a list of 1 to {MAX_TEXTS} texts", "texts")
    return [_tokens(model, text, truncate) for text in texts]


def padded_batches(
    model: TextModel, rows: list[list[int]]
) -> Iterator[tuple[list[int], dict[str, Tensor]]]:
    """The program's inputs for each batch, with the indices of the rows that it holds."""
    for batch in _batches(rows):
        ids = np.zeros((len(batch), len(rows[batch[0]])), dtype=np.int64)
        mask = np.zeros_like(ids)
        for place, index in enumerate(batch):
            ids[place, : len(rows[index])] = rows[index]
            mask[place, : len(rows[index])] = 1
        inputs = {"input_ids": ids, "attention_mask": mask}
        yield batch, {name: pyinterp.from_dlpack(array) for name, array in inputs.items()}


def _tokens(model: TextModel, text: Any, truncate: bool) -> list[int]:
    tokenizer = model.tokenizer(model.max_length if truncate else None)
    if isinstance(text, str):
        if not truncate:
            check_characters(model, len(text), "texts")
        most = model.max_characters
        kept = text[-most:] if model.truncation_side == "left" else text[:most]
        tokens = tokenizer.encode(model.manifest.prefix + kept, "texts")
        check_tokens(len(tokens), model.max_length, "texts")
    else:
        tokens = checked_ids(text, tokenizer.size, model.max_length, "texts")
    if not tokens:
        raise ArgumentError("one of the texts has no tokens", "texts")
    return tokens


def _batches(rows: list[list[int]]) -> Iterator[list[int]]:
    """Indices of rows, from the longest, so that each batch needs little padding."""
    order = sorted(range(len(rows)), key=lambda index: -len(rows[index]))
    start = 0
    while start < len(order):
        count = max(1, BATCH_TOKENS // len(rows[order[start]]))
        yield order[start : start + count]
        start += count
