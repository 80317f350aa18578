"""From texts to an encoder's inputs, in bounded batches, and from its outputs to answers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import pyinterp
from pyinterp import Tensor

from .errors import ArgumentError, SetupError
from .model import TextModel
from .prompts import check_characters, check_tokens, checked_ids, enough_tokens, is_integer

MAX_TEXTS = 2048
BATCH_TOKENS = 256  # with padding. A longer text goes alone.

type Array = NDArray[np.float32]


@dataclass
class Row:
    ids: list[int]
    type_ids: list[int] | None = None
    unpooled: int = 0  # how many tokens at its start a pooling without the prompt leaves out

    def __len__(self) -> int:
        return len(self.ids)


def text_rows(
    model: TextModel, texts: Any, *, truncate: bool = True, prompt_name: str | None = None
) -> list[Row]:
    """A text that stands alone is a raw prompt, in which special tokens may be spelled."""
    _check_list(texts, "texts")
    prompt = model.encoder.prompt(prompt_name)
    unpooled = _prompt_length(model, prompt) if "pooling_mask" in model.input_names else 0
    rows = []
    for text in texts:
        if not isinstance(text, str):
            row = Row(checked_ids(text, model.vocabulary_size, model.encoder.max_length, "texts"))
        elif model.encoder.messages:
            row = _templated(model, prompt, {"user": text}, truncate, "texts", prompt_name)
        else:
            row = _framed(model, [_tokens(model, prompt + text, truncate, "texts")], truncate)
            row.unpooled = unpooled
        rows.append(_checked(model, row, "texts"))
    return rows


def check_framing(model: TextModel, rows: list[Row]) -> None:
    """Ids that lack the tokens which this tokenizer puts around a text come from another."""
    start, _, end = (span.ids for span in model.tokenizer().layouts[1])
    for row in [] if model.encoder.messages else rows:
        if row.ids[: len(start)] != start or row.ids[len(row) - len(end) :] != end:
            raise ArgumentError(
                f"this model's token ids have {start} before a text and {end} after it, and these "
                "do not. Send the text itself; in LangChain, with check_embedding_ctx_length=False",
                "texts",
            )


def pair_rows(model: TextModel, query: Any, documents: Any, *, truncate: bool = True) -> list[Row]:
    _check_list(documents, "documents")
    if not isinstance(query, str):
        raise ArgumentError(f"query must be text, not {type(query).__name__}", "query")
    if not all(isinstance(document, str) for document in documents):
        raise ArgumentError("each of the documents must be text", "documents")
    check_characters(model, len(query), "query")
    prompt, control = model.encoder.prompt(None), model.control_tokens()
    if model.encoder.messages:
        chats = [{"query": query, "document": document} for document in documents]
        rows = [_templated(model, prompt, chat, truncate, "documents") for chat in chats]
    else:
        first = control.encode(prompt + control.escape(query, "query"), "query")
        # Which of the two is cut depends on which is longer.
        enough = max(len(first), model.max_length)
        seconds = [_tokens(model, each, truncate, "documents", enough) for each in documents]
        rows = [_framed(model, [first, second], truncate) for second in seconds]
    return [_checked(model, row, "documents") for row in rows]


def padded_batches(
    model: TextModel, rows: list[Row]
) -> Iterator[tuple[list[int], dict[str, Tensor]]]:
    """The program's inputs for each batch, with the indices of the rows that it holds."""
    for batch in _batches(rows):
        ids = np.full((len(batch), len(rows[batch[0]])), model.encoder.padding, dtype=np.int64)
        mask, types, pooled = np.zeros((3, *ids.shape), dtype=np.int64)
        for place, row in enumerate(rows[index] for index in batch):
            ids[place, : len(row)], types[place, : len(row)] = row.ids, row.type_ids or 0
            mask[place, : len(row)] = pooled[place, row.unpooled : len(row)] = 1
        inputs = {
            "input_ids": ids,
            "attention_mask": mask,
            "token_type_ids": types,
            "pooling_mask": pooled,
        }
        yield batch, {name: pyinterp.from_dlpack(inputs[name]) for name in model.input_names}


def shortened(model: TextModel, embeddings: Array, dimensions: int | None) -> Array:
    """Vectors of unit length keep it, as OpenAI's do."""
    embeddings = embeddings[:, : model.encoder.width]
    if dimensions is None:
        return embeddings
    if not is_integer(dimensions) or not 0 < dimensions <= embeddings.shape[1]:
        raise ArgumentError(
            f"dimensions must be from 1 to {embeddings.shape[1]}, not {dimensions!r:.40}",
            "dimensions",
        )
    kept = embeddings[:, :dimensions]
    if not model.encoder.normalizes or dimensions == embeddings.shape[1]:
        return kept
    return np.asarray(kept / np.linalg.norm(kept, axis=1, keepdims=True).clip(min=1e-12))


def scores(model: TextModel, logits: Array) -> Array:
    if logits.shape[1] != 1:
        raise ArgumentError(f"a reranker has one label, and this model has {logits.shape[1]}")
    return _activated(model.encoder.score_activation, logits)[:, 0]


def probabilities(model: TextModel, logits: Array) -> Array:
    return _activated(model.encoder.class_activation(logits.shape[1]), logits)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "Identity": lambda x: x,
    "Tanh": np.tanh,
    "Sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "Softmax": lambda x: np.exp(x - np.logaddexp.reduce(x, axis=1, keepdims=True)),
}


def _activated(name: str, logits: Array) -> Array:
    if name not in ACTIVATIONS:
        raise SetupError(f"the model's activation_fn is {name}, and not one of {[*ACTIVATIONS]}")
    return ACTIVATIONS[name](logits)


def _check_list(texts: Any, parameter: str) -> None:
    if not isinstance(texts, list | tuple) or not 0 < len(texts) <= MAX_TEXTS:
        raise ArgumentError(f"{parameter} must be a list of 1 to {MAX_TEXTS} texts", parameter)


def _checked(model: TextModel, row: Row, parameter: str) -> Row:
    check_tokens(len(row), model.encoder.max_length, parameter)
    if not row:
        raise ArgumentError(f"one of the {parameter} has no tokens", parameter)
    return row


def _tokens(
    model: TextModel, text: str, truncate: bool, parameter: str, enough: int | None = None
) -> list[int]:
    """With `enough`, it is one of a pair, so it stays text."""

    def encode(part: str) -> list[int]:
        if enough is None:
            return model.tokenizer().encode(part, parameter, add_special_tokens=False)
        control = model.control_tokens()
        return control.encode(control.escape(part, parameter), parameter)

    if not truncate:
        check_characters(model, len(text), parameter)
    side = model.settings.truncation_side
    return enough_tokens(encode, text, enough or model.max_length, side, parameter)


def _framed(model: TextModel, texts: list[list[int]], truncate: bool) -> Row:
    layout = model.tokenizer().layouts[len(texts)]
    if truncate:
        limit = max(0, model.encoder.max_length - sum(len(span.ids) for span in layout))
        lengths = _longest_first([len(text) for text in texts], limit)
        texts = [_cut(model, text, length) for text, length in zip(texts, lengths, strict=True)]
    ids, types = [], []
    for span in layout:
        ids += span.ids if span.text is None else texts[span.text]
        types += span.type_ids * (1 if span.text is None else len(texts[span.text]))
    return Row(ids, types)


def _longest_first(lengths: list[int], limit: int) -> list[int]:
    """The shorter of a pair keeps up to half, and the longer has the rest."""
    if len(lengths) == 1:
        return [limit]
    shorter = min(*lengths, limit // 2)
    return [limit - shorter, shorter] if lengths[0] > lengths[1] else [shorter, limit - shorter]


def _cut(model: TextModel, tokens: list[int], length: int) -> list[int]:
    on_left = model.settings.truncation_side == "left"
    return tokens[max(0, len(tokens) - length) :] if on_left else tokens[:length]


def _prompt_length(model: TextModel, prompt: str) -> int:
    if not prompt:
        return 0
    tokens = model.tokenizer().encode(prompt, "prompt_name")
    closes = bool(tokens) and not model.tokenizer().decode(tokens[-1:])  # with a special token
    return len(tokens) - closes


def _templated(
    model: TextModel,
    prompt: str,
    texts: dict[str, str],
    truncate: bool,
    parameter: str,
    task: str | None = None,
) -> Row:
    """`texts` go through the chat template by their roles, with the prompt as a system message."""
    form, control, limit = model.encoder.messages, model.control_tokens(), model.encoder.max_length
    assert form is not None
    variables = {"add_generation_prompt": False, **form["variables"]}
    if task in ("query", "document"):
        variables.setdefault("task", task)

    def render(contents: dict[str, str]) -> str:
        messages = [
            {"role": role, "content": [{"type": "text", "text": text}] if form["parts"] else text}
            for role, text in contents.items()
        ]
        size = sum(map(len, contents.values())) + model.max_characters
        return model.template().render(messages, 8 * size, **variables)

    def encode(own: dict[str, str], given: dict[str, str]) -> list[int]:
        def escape(every_initial: bool) -> dict[str, str]:
            return own | {k: control.escape(v, parameter, every_initial) for k, v in given.items()}

        return control.encode(control.guarded(escape, render, parameter), parameter)

    system = {"system": prompt} if prompt else {}
    *_, (role, last) = texts.items()
    if not truncate:
        check_characters(model, len(last), parameter)
    tokens = enough_tokens(
        lambda part: encode(system, texts | {role: part}),
        last,
        limit + model.max_length,
        model.settings.truncation_side,
        parameter,
    )
    if not truncate or len(tokens) < limit:
        return Row(tokens)
    tokens = _cut(model, tokens, limit)
    # The model reads its answer off the template's closing tokens, so they replace the last ones.
    one, other = (encode(dict.fromkeys(system | texts, each), {}) for each in ("0", "1 2 3 4"))
    differs = (i for i, (a, b) in enumerate(zip(one[::-1], other[::-1], strict=False)) if a != b)
    if form["restore_suffix"] and (count := min(next(differs, 0), limit)):
        tokens[-count:] = one[-count:]
    return Row(tokens)


def _batches(rows: list[Row]) -> Iterator[list[int]]:
    """Indices of rows, from the longest, so that each batch needs little padding."""
    order = sorted(range(len(rows)), key=lambda index: -len(rows[index]))
    start = 0
    while start < len(order):
        count = max(1, BATCH_TOKENS // len(rows[order[start]]))
        yield order[start : start + count]
        start += count
