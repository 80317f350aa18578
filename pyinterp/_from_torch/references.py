"""What the unchanged model makes of real text, short and long. The folder must do the same."""

from typing import Any
from unittest import mock

import torch
import transformers

from .plan import Answer, random_tokens

SHORT_TEXT = "Name three rivers."
PARAGRAPH = (
    "The ferry left at 6:45, twenty minutes late, with 312 people and one nervous horse. "
    '"Is it always like this?" Zoë asked.\nNobody knew; the café was shut, and a sign read 休み.  '
)
# A long input shows windows and sparse patterns that a short one does not. Its tokens times the
# model's parameters stay within this, which takes seconds.
WORK = 10**11
MOST_TOKENS = 2048
NEW_TOKENS = 3


def long_length(model: Any, max_length: int, at_least: int = 1024) -> int:
    affordable: int = WORK // model.num_parameters()
    return min(max_length, MOST_TOKENS, max(at_least, affordable))


def long_text(tokens: int) -> str:
    """Text of more than that many tokens."""
    return PARAGRAPH * (tokens // len(PARAGRAPH.split()) + 1)


def text_tokens(model: Any, tokenizer: Any, length: int) -> Any:
    """Real text and then random tokens, which a tokenizer that knows few words cannot flatten."""
    tokens = random_tokens(model, 1, length)
    known = tokenizer(long_text(length // 2), verbose=False)["input_ids"][: length // 2]
    if _in_vocabulary(model, known):
        tokens[0, : len(known)] = torch.tensor(known)
    return tokens


def generated(model: Any, tokenizer: Any, max_length: int) -> list[Answer]:
    """The greedy continuations of a text and a chat, under the model's saved settings."""
    if not _takes_text(model, tokenizer):
        return []
    prompts: list[tuple[Any, list[int]]] = [
        (PARAGRAPH, tokenizer(PARAGRAPH, verbose=False)["input_ids"])
    ]
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": SHORT_TEXT}]
        encoded = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True)
        prompts.append((chat, encoded["input_ids"]))
    answers = []
    for prompt, ids in prompts:
        if 0 < len(ids) <= max_length - NEW_TOKENS and _in_vocabulary(model, ids):
            given = torch.tensor([ids])
            tokens = model.generate(
                given,
                attention_mask=torch.ones_like(given),
                max_new_tokens=NEW_TOKENS,
                do_sample=False,
                num_beams=1,
                num_return_sequences=1,
            )
            answers.append(Answer("generate", (prompt,), tokens[0, len(ids) :].tolist(), ids))
    return answers


def embedded(whole: Any, max_length: int) -> list[Answer]:
    """What a SentenceTransformer makes of a short text and of one that it may have to cut."""
    model = whole[0].auto_model
    texts = [SHORT_TEXT, long_text(long_length(model, max_length))]
    if not _takes_text(model, whole.tokenizer):
        return []
    with mock.patch.object(whole.tokenizer, "model_max_length", max_length):
        rows = [whole.encode(text, convert_to_tensor=True) for text in texts]
    return [Answer("embed", (texts,), torch.stack(rows))]


def reranked(whole: Any, max_length: int) -> list[Answer]:
    """A CrossEncoder's scores for a short document and for one that it may have to cut."""
    model = whole[0].auto_model
    documents = [PARAGRAPH, long_text(long_length(model, max_length))]
    if whole.num_labels != 1 or not _takes_text(model, whole.tokenizer):
        return []
    with mock.patch.object(whole.tokenizer, "model_max_length", max_length):
        scores = [whole.predict((SHORT_TEXT, each), convert_to_tensor=True) for each in documents]
    return [Answer("rerank", (SHORT_TEXT, documents), torch.stack(scores))]


def classified(model: Any, tokenizer: Any, max_length: int) -> list[Answer]:
    """The probabilities of transformers' pipeline, for a short text and one that it may cut."""
    if not _takes_text(model, tokenizer):
        return []
    texts = [SHORT_TEXT, long_text(long_length(model, max_length))]
    pipeline = transformers.TextClassificationPipeline(
        model=model, tokenizer=tokenizer, device="cpu"
    )
    found = pipeline(texts, top_k=None, truncation=True, max_length=max_length)
    rows = [{each["label"]: each["score"] for each in row} for row in found]
    ordered = [[row[label] for label in sorted(row)] for row in rows]
    return [Answer("classify", (texts,), torch.tensor(ordered))]


def _takes_text(model: Any, tokenizer: Any) -> bool:
    """Only a fast tokenizer has a tokenizer.json."""
    return tokenizer.is_fast and _in_vocabulary(
        model, tokenizer(SHORT_TEXT + PARAGRAPH, verbose=False)["input_ids"]
    )


def _in_vocabulary(model: Any, ids: list[int]) -> bool:
    return bool(max(ids, default=0) < model.config.get_text_config(decoder=True).vocab_size)
