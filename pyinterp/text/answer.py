"""One generation's text: which tokens may come next, what they say, and when it has ended."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .errors import ArgumentError
from .grammar import Bitmask, Grammar, answer_grammar
from .model import TextModel
from .streaming import Detokenizer, SpaceCleaner, StopStrings
from .tokenizer import missing_extra
from .tools import Tool, ToolCallDelta, call_rules, checked_tools, chosen

if TYPE_CHECKING:
    from .tool_calls import CallReader


class Answer:
    def __init__(
        self,
        model: TextModel,
        prompt: list[int],
        max_new_tokens: int,
        *,
        continues: bool,
        stop: str | Sequence[str] | None = None,
        ignore_eos: bool = False,
        json_schema: Any = None,
        regex: Any = None,
        tools: Any = None,
        tool_choice: Any = None,
        parallel_tool_calls: bool = True,
    ) -> None:
        """A reply is a text of its own, unless it `continues` the prompt's."""
        self.finish_reason: str | None = None
        self._model, self._tokens, self._new = model, list(prompt), 0
        self._max_new_tokens, self._is_parallel = max_new_tokens, parallel_tool_calls
        self._grammar: Grammar | None = None  # the one in force
        self._strict_call: Grammar | None = None  # in force from a call's opening tag to its end
        self._reader: CallReader | None = None
        self._markup: dict[int, str] = {}  # the special tokens that the reader has to see
        try:
            self._constrain(answer_grammar(json_schema, regex), checked_tools(tools), tool_choice)
        except ImportError as error:
            raise missing_extra(error) from None
        self._is_constrained = exact = self._grammar is not None

        tokenizer = model.tokenizer()
        self._end_tokens = frozenset() if ignore_eos and not exact else model.end_tokens
        saved_stop = None if exact else model.generation.stop_strings
        self._stops = StopStrings(saved_stop if stop is None else stop)
        self._stops.watch_special_tokens(tokenizer)
        # A grammar counts the space that SentencePiece drops from the start of a text.
        before = tokenizer.encode_each(["a"], "prompt")[0] if exact else prompt if continues else []
        self._detokenizer = Detokenizer(tokenizer, before)
        cleans = model.settings.cleans_up_spaces(tokenizer) and not (exact or self._reader)
        self._cleaner = SpaceCleaner() if cleans else None

    def _constrain(self, answer: tuple[str, str] | None, tools: list[Tool], choice: Any) -> None:
        model, (mode, tools) = self._model, chosen(tools, choice)
        if mode == "none":
            self._grammar = answer and Grammar(model, f"start: {answer[0]}", answer[1])
            return
        from .tool_calls import TAGGED_JSON, CallFormat, CallReader, call_format

        form = call_format(model)
        knows_tags = form is not None and form.is_tagged_json
        # A model that never learnt the tags would not know when to stop making calls.
        several = self._is_parallel and knows_tags and mode != "named"
        calls = 'call ("\\n" call)*' if several else "call"
        is_strict = any(tool["function"].get("strict") for tool in tools)
        if mode != "auto":
            lark = f"start: {calls}\n{call_rules(model.tokenizer(), tools)}"
            self._grammar, form = Grammar(model, lark, "tools"), CallFormat(TAGGED_JSON)
        elif form is None or (not knows_tags and (answer or is_strict)):
            how = "is unknown" if form is None else "cannot be held to a schema"
            raise ArgumentError(
                f'the way in which this model calls tools {how}, so tool_choice cannot be "auto"; '
                'use "required", or name a function',
                "tool_choice",
            )
        elif answer:
            rules = call_rules(model.tokenizer(), tools, only_strict=True)
            lark = f"start: {calls} | answer\nanswer: {answer[0]}\n{rules}"
            self._grammar = Grammar(model, lark, answer[1])
        elif is_strict:
            rules = call_rules(model.tokenizer(), tools, only_strict=True)
            self._strict_call = Grammar(model, f"start: opened\n{rules}", "tools")
        self._reader = CallReader(form, tools)
        self._markup = model.tokenizer().special_tokens_in(form.markup)

    def mask(self) -> Bitmask | None:
        """A bit for each token that may come next, or None if any may."""
        wanted, saved = self._grammar.mask if self._grammar else None, self._model.generation
        if not saved.bans_tokens:
            return wanted
        forced = saved.forced(len(self._tokens), self._new + 1 == self._max_new_tokens)
        size = -(-self._model.vocabulary_size // 32) if wanted is None else len(wanted)
        allowed = np.full(32 * size, not forced)
        allowed[saved.banned(self._tokens, self._new, self._model.end_tokens)] = False
        allowed[forced] = True
        mask = np.packbits(allowed, bitorder="little").view(np.int32)
        if wanted is None:
            return mask
        mask &= wanted
        return mask if mask.any() else wanted  # The request's grammar outranks a saved setting.

    def add(self, token: int, stop_asked: bool = False) -> tuple[str, tuple[ToolCallDelta, ...]]:
        """The text and the parts of tool calls that became certain with this token."""
        self._tokens.append(token)
        self._new += 1
        ended = token in self._end_tokens
        text = "" if ended else self._detokenizer.add(token)
        if self._grammar and not ended:
            self._grammar.advance(token)
            if self._grammar.is_complete:
                self._grammar, ended = None, self._is_constrained
        ended |= stop_asked
        is_last = ended or self._new == self._max_new_tokens
        if is_last:
            text += self._detokenizer.rest()
        if self._cleaner:
            text = self._cleaner.add(text, is_last)
        text = self._stops.add(text, token)
        if is_last or self._stops.found or token in self._markup:
            text += self._stops.release()
        if is_last or self._stops.found:
            self.finish_reason = "stop" if ended or self._stops.found else "length"
        if self._reader is None:
            return text, ()
        return self._read_calls(self._reader, text + self._markup.get(token, ""))

    def _read_calls(self, reader: CallReader, new: str) -> tuple[str, tuple[ToolCallDelta, ...]]:
        opening = reader.opening
        text, deltas = reader.add(new, is_last=self.finish_reason is not None)
        if self._is_constrained and text:  # It chose to answer, and a tag in that is just text.
            self._reader, text = None, text + reader.unread
        opened = reader.opening not in (None, opening)
        if opened and self._strict_call and self._strict_call.restart(reader.unread):
            self._grammar = self._strict_call
        if not self._is_parallel and reader.ended:
            self.finish_reason = "stop"
            deltas = [delta for delta in deltas if delta.index == 0]
        if self.finish_reason == "stop" and reader.count:
            self.finish_reason = "tool_calls"
        return text, tuple(deltas)
