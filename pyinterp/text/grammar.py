"""Structured output: which tokens may come next, by llguidance."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import ArgumentError
from .messages import plain
from .model import TextModel

MAX_CHARACTERS = 100_000  # of a schema as JSON, or of a regex
# In a whole schema. Compiling takes far more than linear time in these.
MAX_ENTRIES = {"properties": 2000, "required": 2000, "patternProperties": 32, "allOf": 16}
# llguidance follows references by recursion, and overflows its stack at about twice this depth.
MAX_REFERENCE_DEPTH = 1000
# With free white space, a model can write nothing else until its tokens run out.
JSON_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}

type Bitmask = NDArray[np.int32]


def schema_rule(schema: Any, parameter: str) -> str:
    """The right side of a Lark rule for the JSON that a schema accepts."""
    if not isinstance(schema, dict):
        raise ArgumentError(f"{parameter}: a schema is a dict, not {schema!r:.40}", parameter)
    # The layout also replaces any options of the schema's own, which could loosen the checks.
    schema = plain(schema, parameter) | {"x-guidance": JSON_LAYOUT}
    text = json.dumps(schema)
    _check_limit(parameter, len(text), MAX_CHARACTERS, "characters")
    _check_shape(schema, parameter)
    return f"%json {text}"


def _check_shape(schema: dict[str, Any], parameter: str) -> None:
    objects = list(_objects(schema, 1))
    for keyword, limit in MAX_ENTRIES.items():
        values = [each.get(keyword) for each, _ in objects]
        sizes = [len(value) for value in values if isinstance(value, dict | list)]
        # An allOf of one schema combines nothing, and some libraries wrap every $ref in one.
        count = sum(size for size in sizes if size > 1 or keyword != "allOf")
        _check_limit(parameter, count, limit, f"entries under {keyword}")
    # A chain of references reaches each target once. Under another id, a name means another one.
    has_ids = any(isinstance(each.get("$id", each.get("id")), str) for each, _ in objects[1:])
    depths: dict[object, int] = {}
    for index, (each, depth) in enumerate(objects):
        if isinstance(target := each.get("$ref"), str):
            key = index if has_ids else target
            depths[key] = max(depths.get(key, 0), depth)
    _check_limit(parameter, sum(depths.values()), MAX_REFERENCE_DEPTH, "levels along its $refs")


def _objects(value: Any, depth: int) -> Iterator[tuple[dict[str, Any], int]]:
    if isinstance(value, dict):
        yield value, depth
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _objects(item, depth + 1)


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
    _check_limit("regex", len(regex), MAX_CHARACTERS, "characters")
    from llguidance import regex_to_lark

    try:
        return f"/{regex_to_lark(regex, '')}/" if regex else '""', "regex"
    except UnicodeEncodeError as error:
        raise ArgumentError(f"regex is not valid Unicode: {error}", "regex") from None


def _check_limit(parameter: str, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ArgumentError(f"{parameter} has {count} {what}, and the limit is {limit}", parameter)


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
            if reason.startswith("NoExtensionBias"):
                reason = "no token can continue the answer"
            raise ArgumentError(
                f"{self._parameter} is not supported: {reason.strip():.500}", self._parameter
            )
