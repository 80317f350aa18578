"""A folder's tokenizer.json, through either generation of the tokenizers package."""

import os
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any, NamedTuple

from .. import _C
from .errors import ArgumentError, SetupError
from .files import File

# The package aborts the process if an allocation fails. It takes about this much for a character.
_BYTES_TO_PARSE, _BYTES_TO_ENCODE = 32, 256
# So longer texts take turns, and that memory does not grow with the number of requests.
_LONG_TEXT = 1 << 15
_long_texts = threading.Lock()


def _after_fork() -> None:
    global _long_texts
    _long_texts = threading.Lock()


os.register_at_fork(after_in_child=_after_fork)


class AddedToken(NamedTuple):
    id: int
    special: bool


class Span(NamedTuple):
    """Tokens that the tokenizer puts around texts, or, with `text` set, that text's place."""

    ids: list[int]
    type_ids: list[int]
    text: int | None = None


class Tokenizer:
    def __init__(self, file: File, split_special_tokens: bool = False) -> None:
        """The file's own padding and truncation are ignored, as they are in transformers."""
        try:
            import tokenizers
        except ImportError as error:
            raise missing_extra(error) from None
        text = file.text()
        _C.require_memory(_BYTES_TO_PARSE * len(text), "reading the tokenizer")
        try:
            tokenizer: Any = tokenizers.Tokenizer.from_str(text)
        except Exception as error:  # The package raises plain Exception.
            raise SetupError(f"{file.path} is not a tokenizer: {error}") from None
        self.is_bpe = type(tokenizer.model).__name__ == "BPE"
        self._options = {}
        if hasattr(tokenizer, "compile"):
            tokenizer.padding = tokenizer.truncation = None
            tokenizer = tokenizer.compile()
            added = tokenizer.added_tokens
            self._options["encode_special_tokens"] = split_special_tokens
        else:  # Before tokenizers 1.0, which is what transformers installs.
            tokenizer.no_padding()
            tokenizer.no_truncation()
            added = tokenizer.get_added_tokens_decoder()
            tokenizer.encode_special_tokens = split_special_tokens
        self._tokenizer = tokenizer
        self.size: int = tokenizer.get_vocab_size()
        self.added = {token.content: AddedToken(id, token.special) for id, token in added.items()}

    def encode(self, text: str, parameter: str, *, add_special_tokens: bool = True) -> list[int]:
        return self.encode_each([text], parameter, add_special_tokens=add_special_tokens)[0]

    def encode_each(
        self, texts: list[str], parameter: str, *, add_special_tokens: bool = False
    ) -> list[list[int]]:
        try:
            for text in texts:
                text.encode()
        except UnicodeEncodeError as error:
            raise ArgumentError(f"{parameter} is not valid Unicode: {error}", parameter) from None
        size = sum(map(len, texts))
        with _long_texts if size > _LONG_TEXT else nullcontext():
            _C.require_memory(_BYTES_TO_ENCODE * size, f"tokenising {parameter}")
            return [list(encoding.ids) for encoding in self._encode(texts, add_special_tokens)]

    def _encode(self, inputs: list[Any], add_special_tokens: bool) -> Any:
        # Unlike `encode`, this releases the GIL in every version.
        return self._tokenizer.encode_batch(
            inputs, add_special_tokens=add_special_tokens, **self._options
        )

    def decode(self, tokens: Sequence[int], *, skip_special_tokens: bool = True) -> str:
        text: str = self._tokenizer.decode(tokens, skip_special_tokens=skip_special_tokens)
        return text

    def id_of(self, token: str) -> int | None:
        id: int | None = self._tokenizer.token_to_id(token)
        return id

    def special_tokens_in(self, text: str) -> dict[int, str]:
        """Those that `decode` leaves out, with their spellings."""
        return {t.id: name for name, t in self.added.items() if t.special and name in text}

    @cached_property
    def layouts(self) -> dict[int, list[Span]]:
        """How it frames one text, and a pair, such as [CLS] first [SEP] second [SEP]."""
        return {1: self._layout(["a"]), 2: self._layout(["a", "b"])}

    def _layout(self, samples: list[str]) -> list[Span]:
        (framed,) = self._encode([tuple(samples) if len(samples) > 1 else samples[0]], True)
        ids, types = list(framed.ids), list(framed.type_ids)
        spans, end = [], 0
        for index, bare in enumerate(self.encode_each(samples, "text")):
            start = next(i for i in range(end, len(ids)) if ids[i : i + len(bare)] == bare)
            spans += [Span(ids[end:start], types[end:start]), Span([], [types[start]], index)]
            end = start + len(bare)
        return [*spans, Span(ids[end:], types[end:])]


def missing_extra(error: ImportError) -> SetupError:
    return SetupError(f"text needs {error.name}: pip install 'pyinterp-dispatch[text]'")
