"""Renders chat messages with a model's template, in Jinja's sandbox, as transformers does."""

import json
import time
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

import jinja2
from jinja2 import meta, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from pyinterp._errors import blame

from .control_tokens import unescaped
from .errors import ArgumentError, ContextError, SetupError

MAX_SECONDS = 2.0  # of the processor's time, for one prompt
TURN_SECONDS = 0.0005
FAILURES = (jinja2.TemplateError, TypeError, LookupError, AttributeError, ArithmeticError)


class ChatTemplate:
    def __init__(self, source: str, special_tokens: dict[str, str], where: str) -> None:
        self.source, self._special_tokens, self._where = source, special_tokens, where
        try:
            self._template, self.variables = _compiled(source)
        except jinja2.TemplateSyntaxError as error:
            raise SetupError(f"{where}, line {error.lineno}: {error.message}") from None

    def render(self, messages: list[dict[str, Any]], max_characters: int, /, **given: Any) -> str:
        try:
            return self._render(messages, max_characters, given)
        except FAILURES as error:
            reason = unescaped(str(error))
        try:
            self._render([{"role": "user", "content": "?"}], max_characters, {})
        except FAILURES:
            raise SetupError(f"{self._where} failed: {reason}") from None
        raise ArgumentError(f"the chat template cannot render this chat: {reason}", "prompt")

    def _render(self, messages: list[Any], max_characters: int, given: dict[str, Any]) -> str:
        usual = {"add_generation_prompt": True, "tools": None, "documents": None}
        variables = self._special_tokens | usual | given | {"messages": messages, "_pace": Pace()}
        parts, length = [], 0
        try:
            for part in self._template.generate(variables):
                parts.append(part)
                length += len(part)
                if length > max_characters:
                    raise ContextError(
                        f"the chat is over {max_characters} characters, too long for the context",
                        "prompt",
                    )
        except jinja2.exceptions.SecurityError as error:
            raise blame(RuntimeError(f"the chat template is unsafe: {error}"), "model") from None
        return "".join(parts)


@lru_cache(maxsize=256)  # Most adapters come with a copy of their base's template.
def _compiled(source: str) -> tuple[jinja2.Template, set[str]]:
    """With the names of the variables that it reads."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True,
        lstrip_blocks=True,
        extensions=["jinja2.ext.loopcontrols", GenerationTag],
    )
    environment.filters.update(tojson=_to_json, _paced=_paced)
    environment.globals.update(raise_exception=_refuse, strftime_now=_now)
    tree = environment.parse(source)
    for loop in list(tree.find_all(nodes.For)):
        loop.iter = nodes.Filter(loop.iter, "_paced", [], [], None, None)
    tree.set_lineno(1).set_environment(environment)
    return environment.from_string(tree), meta.find_undeclared_variables(tree)


class Pace:
    """Makes a template's loops give up the GIL, which every tenant needs between two tokens.

    CPython would let them keep it for 5 ms each time that another thread asks.
    """

    def __init__(self) -> None:
        self._started = time.thread_time()
        self._turn_ends = time.monotonic() + TURN_SECONDS

    def step(self) -> None:
        if time.monotonic() < self._turn_ends:
            return
        if time.thread_time() - self._started > MAX_SECONDS:
            raise ArgumentError(f"the chat template ran for over {MAX_SECONDS} s", "prompt")
        time.sleep(TURN_SECONDS / 10)
        self._turn_ends = time.monotonic() + TURN_SECONDS


@jinja2.pass_context
def _paced(context: Context, items: Iterable[Any]) -> Iterator[Any]:
    pace = context["_pace"]
    for item in items:
        pace.step()
        yield item


class GenerationTag(Extension):
    """{% generation %} marks the assistant's words for training, and scopes what is set in it."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter would escape for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise ArgumentError(f"the chat template refused the chat: {unescaped(str(message))}", "prompt")


def _now(form: str) -> str:
    return datetime.now().strftime(form)
