"""Reads tool calls out of a model's text, as the text comes."""

import json
import secrets
from contextlib import suppress
from typing import Any

import regex

from .errors import ArgumentError, SetupError
from .model import TextModel
from .tools import CLOSE, OPEN, Tool, ToolCallDelta

# In the form of a field of a tokenizer's response_template.
TAGGED_JSON = {"open": OPEN, "close": CLOSE, "content": "json"}
HEAD = regex.compile(r'\s*\{\s*"name"\s*:\s*"([^"\\]+)"\s*,\s*"arguments"\s*:\s*(?=\{)')
PROBE = {"name": "probe", "arguments": {"key": "value"}}


class CallFormat:
    def __init__(self, field: dict[str, Any]) -> None:
        self._field, self._options = field, field.get("content_args") or {}
        known = {"json": set(), "xml-inline": {"tag_pattern"}}.get(field.get("content", "text"))
        opening, closing = _pattern(field, "open"), _pattern(field, "close")
        if known is None or set(self._options) != known or opening is None:
            raise ValueError("it has no reader")
        self.open = regex.compile(rf"\s{{0,16}}(?:{opening})", regex.DOTALL)
        self.close = regex.compile(closing or "(?!)", regex.DOTALL)
        self.markup = f"{opening}\0{closing}".replace("\\", "")
        wrapped = {"type": "function", "function": "{content}"}
        # Whether a call is {"name": ..., "arguments": ...}, whose parts can be given as they come.
        self.streams = field["content"] == "json" and field.get("transform", wrapped) == wrapped
        self.streams &= not field.get("transform_each")
        self.is_tagged_json = self.streams and all(
            [self.open.fullmatch(OPEN), self.close.fullmatch(CLOSE)]
        )

    def functions(self, body: str, groups: dict[str, Any], tools: list[Tool]) -> list[Any]:
        """Raises ValueError, LookupError or TypeError if the body is no call."""
        is_json = self._field["content"] == "json"
        if is_json:
            content = json.loads(body)
        else:
            tags = regex.finditer(self._options["tag_pattern"], body, regex.DOTALL)
            content = {tag["key"]: tag["value"] for tag in tags}
        each = self._field.get("transform_each")
        scopes = content if each else [{"content": content}]
        values = [_filled(self._field.get("transform", "{content}"), groups | s) for s in scopes]
        calls = [call for value in values for call in (value if type(value) is list else [value])]
        functions = [call["function"] if "function" in call else call for call in calls]
        if not functions or not all(isinstance(each["name"], str) for each in functions):
            raise ValueError("a call has no name")
        return functions if is_json else [_typed(function, tools) for function in functions]


def call_format(model: TextModel) -> CallFormat | None:
    """How the model writes a call when nothing forces it, if that can be read."""
    match model.settings.response_template:
        case {"fields": {"tool_calls": dict(field)}}:
            with suppress(ValueError, regex.error):
                return CallFormat(field)
            return None
    template, tagged = model.template(with_tools=True), CallFormat(TAGGED_JSON)
    if OPEN not in template.source or "tools" not in template.variables:
        return None
    if "tool_calls" not in template.source:  # It only asks for the tags.
        return tagged
    # Some models put other things than JSON in the same tags, and their templates show it.
    call = {"id": "a" * 9, "type": "function", "function": PROBE}
    chat = [
        {"role": "user", "content": "?"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
    ]
    with suppress(ArgumentError, SetupError, ValueError):
        text = template.render(chat, 2**20, add_generation_prompt=False)  # type: ignore[arg-type]
        if json.loads(text.rpartition(OPEN)[2].partition(CLOSE)[0]) == PROBE:
            return tagged
    return None


class CallReader:
    """Splits text into what is said and what is called. What is no valid call stays text."""

    def __init__(self, form: CallFormat, tools: list[Tool]) -> None:
        self._form, self._tools = form, tools
        self.count = 0  # of the calls that have begun
        self.ended = 0
        self.unread = ""
        self.opening: Any = None  # the match that opened the call that is being read
        self._arguments: JsonScanner | None = None  # once that call's name has been given

    def add(self, new: str, is_last: bool) -> tuple[str, list[ToolCallDelta]]:
        self.unread += new
        self._text, self._deltas = "", list[ToolCallDelta]()
        while self._read_call(is_last) if self.opening else self._read_text(is_last):
            pass
        return self._text, self._deltas

    def _read_text(self, is_last: bool) -> bool:
        found = self._form.open.search(self.unread, partial=not is_last)
        end = found.start() if found else len(self.unread)
        said, self.unread = self.unread[:end], self.unread[end:]
        self._text += "" if is_last and self.count and said.isspace() else said
        if not found or found.partial:
            return False
        # A group that reaches the end of the text, such as a name, may yet grow.
        if not is_last and found.lastindex and found.end(found.lastindex) == end + len(self.unread):
            return False
        self.opening, self.unread = found, self.unread[len(found[0]) :]
        return True

    def _read_call(self, is_last: bool) -> bool:
        if not self._arguments and self._form.streams and (head := HEAD.match(self.unread)):
            self._begin(head[1], "")
            self._arguments, self.unread = JsonScanner(), self.unread[head.end() :]
        if self._arguments and not self._arguments.is_complete:
            part = self._arguments.take(self.unread)
            self.unread = self.unread[len(part) :]
            self._deltas += [ToolCallDelta(self.count - 1, None, None, part)] if part else []
            if not self._arguments.is_complete:
                return False
        closing = self._form.close.search(self.unread)
        if not closing and not is_last:
            return False
        start, end = closing.span() if closing else (len(self.unread),) * 2
        if not self._arguments:
            groups = self.opening.groupdict() | (closing.groupdict() if closing else {})
            self._read_whole(self.unread[:start], groups, self.opening[0] + self.unread[:end])
        self.opening, self._arguments, self.unread = None, None, self.unread[end:]
        self.ended = self.count
        return True

    def _read_whole(self, body: str, groups: dict[str, Any], source: str) -> None:
        try:
            functions = self._form.functions(body, groups, self._tools)
        except ValueError, LookupError, TypeError, RecursionError:
            self._text += source
            return
        for function in functions:
            given = function.get("arguments", function.get("parameters")) or {}
            text = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
            self._begin(function["name"], text)

    def _begin(self, name: str, arguments: str) -> None:
        # Mistral's templates accept only ids of nine letters and digits.
        self._deltas.append(ToolCallDelta(self.count, secrets.token_hex(5)[:9], name, arguments))
        self.count += 1


class JsonScanner:
    """Finds where an object ends. A brace or a closing tag inside a string does not count."""

    def __init__(self) -> None:
        self.is_complete = self._in_string = self._escaped = False
        self._depth = 0

    def take(self, text: str) -> str:
        """The start of `text` that belongs to the object."""
        for index, character in enumerate(text):
            if self._escaped:
                self._escaped = False
            elif character == '"':
                self._in_string = not self._in_string
            elif self._in_string:
                self._escaped = character == "\\"
            elif character in "{}":
                self._depth += 1 if character == "{" else -1
                if self._depth == 0:
                    self.is_complete = True
                    return text[: index + 1]
        return text


def _pattern(field: dict[str, Any], end: str) -> str | None:
    literals = field.get(end)
    if literals is None:
        pattern: str | None = field.get(f"{end}_pattern")
        return pattern
    literals = [literals] if isinstance(literals, str) else sorted(literals, key=len, reverse=True)
    return "|".join(map(regex.escape, literals))


def _filled(shape: Any, scope: dict[str, Any]) -> Any:
    """A transform with each "{name.key}" replaced by that value."""
    if isinstance(shape, dict):
        return {key: _filled(value, scope) for key, value in shape.items()}
    if not isinstance(shape, str) or not regex.fullmatch(r"\{[\w.]+\}", shape):
        return shape
    value: Any = scope
    for key in shape[1:-1].split("."):
        value = value[key]
    return value


def _typed(function: dict[str, Any], tools: list[Tool]) -> dict[str, Any]:
    """Between tags every value is text. Those that the tool does not take as text are JSON."""
    schemas = {tool["function"]["name"]: tool["function"].get("parameters") for tool in tools}
    properties = (schemas.get(function["name"]) or {}).get("properties", {})
    arguments = dict(function["arguments"])
    for key, text in arguments.items():
        schema = properties.get(key)
        options = [schema, *schema.get("anyOf", [])] if isinstance(schema, dict) else []
        types = [option.get("type", "") for option in options if isinstance(option, dict)]
        if types and not any("string" in each for each in types):
            with suppress(ValueError):
                arguments[key] = json.loads(text.lower() if text in ("True", "False") else text)
    return function | {"arguments": arguments}
