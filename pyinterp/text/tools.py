"""Tools: checking their definitions, and the grammar that makes a model call one."""

import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from .errors import ArgumentError
from .grammar import schema_rule
from .messages import Message, plain
from .tokenizer import Tokenizer

MAX_TOOLS, MAX_CHARACTERS = 128, 500_000
OPEN, CLOSE = "<tool_call>", "</tool_call>"
NAME = re.compile(r"[\w.:-]{1,128}", re.ASCII)
NO_PARAMETERS = {"type": "object", "properties": {}, "additionalProperties": False}

type Tool = dict[str, Any]


class ToolCallDelta(NamedTuple):
    """A call's first delta has its id and name. Its deltas' `arguments` join up to JSON text."""

    index: int  # type: ignore[assignment]
    id: str | None
    name: str | None
    arguments: str


def joined(deltas: Iterable[ToolCallDelta]) -> list[dict[str, Any]]:
    """The `tool_calls` of an assistant's message."""
    calls: list[dict[str, Any]] = []
    for delta in deltas:
        if delta.index == len(calls):
            function = {"name": delta.name, "arguments": ""}
            calls.append({"id": delta.id, "type": "function", "function": function})
        calls[delta.index]["function"]["arguments"] += delta.arguments
    return calls


def checked_tools(given: Any) -> list[Tool]:
    if given is None:
        return []
    if not isinstance(given, list | tuple) or len(given) > MAX_TOOLS:
        raise ArgumentError(f"tools must be a list of up to {MAX_TOOLS}", "tools")
    tools: list[Tool] = plain(given, "tools")
    if len(json.dumps(tools)) > MAX_CHARACTERS:
        raise ArgumentError(f"tools may have {MAX_CHARACTERS} characters as JSON", "tools")
    names = set()
    for index, tool in enumerate(tools):
        match tool:
            case {"type": "function", "function": {"name": str(name)} as function} if (
                NAME.fullmatch(name)
                and name not in names
                and isinstance(function.get("parameters"), dict | None)
            ):
                names.add(name)
            case _:
                raise ArgumentError(
                    f'tool {index} must be {{"type": "function", "function": {{"name": ..., '
                    '"parameters": SCHEMA}}, with a name of its own in letters, digits and _.:-',
                    "tools",
                )
    return tools


def chosen(tools: list[Tool], choice: Any) -> tuple[str, list[Tool]]:
    """One of "none", "auto", "required" and "named", and the tools that may be called."""
    match choice:
        case "none":
            return "none", []
        case None | "auto":
            return "auto" if tools else "none", tools
        case "required" if tools:
            return "required", tools
        case {"type": "function", "function": {"name": name}} if named := [
            tool for tool in tools if tool["function"]["name"] == name
        ]:
            return "named", named
    raise ArgumentError(
        'tool_choice must be "none", "auto", "required" with tools, or {"type": "function", '
        f'"function": {{"name": ...}}}} with the name of one, not {choice!r:.80}',
        "tool_choice",
    )


def call_rules(tokenizer: Tokenizer, tools: list[Tool], *, only_strict: bool = False) -> str:
    """Lark rules: `call` is a whole call, and `opened` is what follows its opening tag."""
    lines = [
        f"call: {_tag(tokenizer, OPEN)} opened",
        f'opened: "\\n" ({" | ".join(f"tool_{i}" for i in range(len(tools)))}) "}}\\n" '
        + _tag(tokenizer, CLOSE),
    ]
    for index, function in enumerate(tool["function"] for tool in tools):
        schema = function.get("parameters") or NO_PARAMETERS
        schema = {} if only_strict and not function.get("strict") else schema
        start = json.dumps(f'{{"name": "{function["name"]}", "arguments": ')
        lines.append(f"tool_{index}: {start} arguments_{index}")
        lines.append(f"arguments_{index}: {schema_rule({'type': 'object'} | schema, 'tools')}")
    return "\n".join(lines)


def _tag(tokenizer: Tokenizer, tag: str) -> str:
    return f"<[{tokenizer.added[tag].id}]>" if tag in tokenizer.added else json.dumps(tag)


def spelled_out(messages: list[Message], tools: list[Tool], template: str) -> list[Message]:
    """For a template that knows no tools: what it would drop goes into the messages' text."""
    if "tool_calls" not in template:
        messages = [_with_calls_as_text(message) for message in messages]
    if not tools:
        return messages
    listing = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    example = f'{OPEN}\n{{"name": NAME, "arguments": OBJECT}}\n{CLOSE}'
    text = f"You can call these functions:\n{listing}\nWrite a call as:\n{example}\n\n"
    # Into the first message, since some templates refuse a system message.
    return [messages[0] | {"content": text + messages[0]["content"]}, *messages[1:]]


def _with_calls_as_text(message: Message) -> Message:
    functions = [call["function"] for call in message.get("tool_calls", [])]
    bodies = [{"name": each["name"], "arguments": each["arguments"]} for each in functions]
    calls = [f"{OPEN}\n{json.dumps(body, ensure_ascii=False)}\n{CLOSE}" for body in bodies]
    return message | {"content": "\n".join(filter(None, [message["content"], *calls]))}
