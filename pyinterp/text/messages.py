"""Makes chat messages, in OpenAI's form or transformers', what a chat template expects."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

from .errors import ArgumentError

REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")
MAX_DEPTH = 64

type Message = dict[str, Any]


def plain(value: Any, parameter: str) -> Any:
    """A copy in JSON's types alone, since a template may call the methods of what it gets."""
    try:
        copy = json.loads(json.dumps(value, default=_fields_of, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise ArgumentError(f"{parameter} holds more than JSON can: {error}", parameter) from None
    level = [copy]
    for _ in range(MAX_DEPTH):
        containers = [item for item in level if isinstance(item, dict | list)]
        level = [x for item in containers for x in (item.values() if type(item) is dict else item)]
        if not level:
            return copy
    raise ArgumentError(f"{parameter} is nested more than {MAX_DEPTH} levels deep", parameter)


def is_message(value: object) -> bool:
    return (
        isinstance(value, Mapping)
        or hasattr(value, "model_dump")
        or dataclasses.is_dataclass(value)
    )


def _fields_of(value: Any) -> Any:
    if not is_message(value):
        raise TypeError(f"it has a {type(value).__name__}")
    if isinstance(value, Mapping):
        return dict(value)
    return value.model_dump() if hasattr(value, "model_dump") else dataclasses.asdict(value)


def normalised(messages: Sequence[Any]) -> list[Message]:
    return [_normalised(index, each) for index, each in enumerate(plain(messages, "prompt"))]


def _normalised(index: int, given: Any) -> Message:
    def wrong(rule: str) -> ArgumentError:
        return ArgumentError(f"message {index} must {rule}", "prompt")

    fields = given if isinstance(given, dict) else {}
    message = {name: value for name, value in fields.items() if value is not None}
    content = message.get("content")
    if isinstance(content, list):
        if not all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in content):
            raise wrong("have only text among the parts of its 'content'")
        message["content"] = content = "\n".join(part["text"] for part in content)
    if message.get("tool_calls") == []:
        del message["tool_calls"]
    may_be_silent = content is None and message.get("role") == "assistant" and len(message) > 1
    if not isinstance(message.get("role"), str) or not (isinstance(content, str) or may_be_silent):
        raise wrong("be a dict whose 'role' and 'content' are text")
    message.setdefault("content", "")
    if not isinstance(message.get("name", ""), str):
        raise wrong("have text as its 'name'")

    if reasoning := [message[name] for name in REASONING_FIELDS if name in message]:
        message = {"thinking": reasoning[0], **message, "reasoning_content": reasoning[0]}
    calls = message.get("tool_calls", [])
    for call in calls if isinstance(calls, list) else [None]:
        match call:
            case {"function": {"name": str()} as function}:
                function["arguments"] = _arguments(function.get("arguments"))
            case _:
                raise wrong("have a list as its 'tool_calls', each with a named 'function'")
    return message


def _arguments(given: Any) -> Any:
    """OpenAI sends them as JSON text, and templates want the object."""
    try:
        return plain(json.loads(given), "prompt") if given else {}
    except TypeError, ValueError, RecursionError:  # A model's own mistake goes back as it was.
        return given
