"""Structured output: which tokens may come next, by llguidance."""

import json
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import ArgumentError
from .messages import plain
from .model import TextModel

MAX_CHARACTERS = 100_000  # of a schema as JSON, or of a regex
# With free white space, a model can write nothing else until its tokens run out.
JSON_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}

type Bitmask = NDArray[np.int32]


def schema_rule(schema: Any, parameter: str) -> str:
    """The right side of a Lark rule for the JSON that a schema accepts."""
    if not isinstance(schema, dict):
        raise ArgumentError(f"{parameter}: a schema is a dict, not {schema!r:.40}", parameter)
    # The layout also replaces any options of the schema's own, which could loosen the checks.
    text = json.dumps(plain(schema, parameter) | {"x-guidance": JSON_LAYOUT})
    _check_size(text, parameter)
    return f"%json {text}"


def answer_grammar(json_schema: Any, regex: Any) -> tuple[str, str] | None:
    """The right side of a Lark rule, and the argument that it came from."""
    if regex is None:
        return (
            None
            if json_schema is None
            else (schema_rule(json_schema, "json_schema"), "json_schema")
        )
    if json_schema is not None:
        raise ArgumentError("give json_schema or regex, not both", "regex")
    if not isinstance(regex, str):
        raise ArgumentError(f"regex must be text, not {type(regex).__name__}", "regex")
    _check_size(regex, "regex")
    from llguidance import regex_to_lark

    try:
        return f"/{regex_to_lark(regex, '')}/" if regex else '""', "regex"
    except UnicodeEncodeError as error:
        raise ArgumentError(f"regex is not valid Unicode: {error}", "regex") from None


def _check_size(text: str, parameter: str) -> None:
    if len(text) > MAX_CHARACTERS:
        raise ArgumentError(
            f"{parameter} has {len(text)} characters, and the limit is {MAX_CHARACTERS}", parameter
        )


class Grammar:
    """One answer's place in a Lark grammar. Compiling and masking release the GIL."""

    def __init__(self, model: TextModel, lark: str, parameter: str) -> None:
        self._tokenizer, self._parameter = model.grammar_tokenizer, parameter
        if self._tokenizer is None:
            raise ArgumentError(
                f"{parameter} needs a byte-level or SentencePiece tokenizer", parameter
            )
        from llguidance import LLMatcher, LLParserLimits

        limits = LLParserLimits(verbose_errors=False)
        try:
            self._matcher = LLMatcher(self._tokenizer, lark, log_level=0, limits=limits)
        except ValueError as error:
            raise ArgumentError(f"{parameter} is not supported: {error}", parameter) from None
        self._find_mask()

    @property
    def is_complete(self) -> bool:
        return bool(self._matcher.is_stopped())

    def advance(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._find_mask()

    def restart(self, text: str) -> bool:
        """Go back to the start, and past `text`, if the grammar allows that text."""
        self._matcher.reset()
        tokens = self._tokenizer.greedy_tokenize(text)
        if self._matcher.try_consume_tokens(tokens) < len(tokens):
            return False
        self._find_mask()
        return True

    def _find_mask(self) -> None:
        self.mask: Bitmask = np.frombuffer(self._matcher.compute_bitmask(), np.int32)
        if self._matcher.is_error():
            # Without the position and the numbered lines, which are those of our own grammar.
            reason = re.sub(r"(?s)^at \d+\(\d+\): |\n +\d+ \|.*", "", self._matcher.get_error())
            raise ArgumentError(
                f"{self._parameter} is not supported: {reason.strip():.500}", self._parameter
            )
