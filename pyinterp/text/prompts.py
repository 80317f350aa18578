"""From what a caller gives `generate` or `embed` to token ids."""

import json
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from .errors import ArgumentError, ContextError
from .model import TextModel


def is_chat(prompt: object) -> bool:
    return isinstance(prompt, list | tuple) and bool(prompt) and isinstance(prompt[0], Mapping)


def prompt_tokens(model: TextModel, prompt: Any) -> list[int]:
    if is_chat(prompt):
        if model.template is None:
            raise ArgumentError("the model has no chat template; give it text", "prompt")
        text = model.template.render(_plain_messages(model, prompt), model.max_characters)
        # The template spells out the special tokens that it wants.
        tokens = model.tokenizer().encode(text, "prompt", add_special_tokens=False)
    elif isinstance(prompt, str):
        check_characters(model, len(prompt), "prompt")
        tokens = model.tokenizer().encode(prompt, "prompt")
    else:
        tokens = checked_ids(prompt, model.logit_count, model.max_length, "prompt")
    if not tokens:
        raise ArgumentError("the prompt has no tokens", "prompt")
    return tokens


def checked_ids(given: Any, vocabulary: int, max_length: int, parameter: str) -> list[int]:
    ids = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(ids, list | tuple):
        raise ArgumentError(
            f"{parameter} must be text or a list of token ids, not {type(ids).__name__}", parameter
        )
    check_tokens(len(ids), max_length, parameter)
    for token in ids:
        if not is_integer(token) or not 0 <= token < vocabulary:
            raise ArgumentError(
                f"{parameter} holds {token!r:.40}, which is no token id from 0 to {vocabulary - 1}",
                parameter,
            )
    return [int(token) for token in ids]


def is_integer(value: object) -> bool:
    return type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))


def check_tokens(count: int, max_length: int, parameter: str) -> None:
    if count > max_length:
        raise ContextError(
            f"the model's context is {max_length} tokens, and it got {count}", parameter
        )


def check_characters(model: TextModel, count: int, parameter: str) -> None:
    if count > model.max_characters:
        raise ContextError(
            f"the model's context is {model.max_length} tokens, and it got {count} characters",
            parameter,
        )


def _plain_messages(model: TextModel, messages: Sequence[Any]) -> list[dict[str, Any]]:
    """Copies of JSON's types alone, since a template may call the methods of what it gets."""
    if len(messages) > model.max_length:
        raise ContextError(
            f"the model's context is {model.max_length} tokens, and the chat has "
            f"{len(messages)} messages",
            "prompt",
        )
    for index, message in enumerate(messages):
        fields = message if isinstance(message, Mapping) else {}
        if not isinstance(fields.get("role"), str) or not isinstance(fields.get("content"), str):
            raise ArgumentError(
                f"message {index} must be a dict whose 'role' and 'content' are text", "prompt"
            )
    check_characters(model, sum(len(message["content"]) for message in messages), "prompt")
    try:
        plain: list[dict[str, Any]] = json.loads(json.dumps([dict(each) for each in messages]))
    except (TypeError, ValueError, RecursionError) as error:
        raise ArgumentError(f"a message holds more than JSON can: {error}", "prompt") from None
    return plain
