"""Keeps a user's text from becoming a control token, such as the one that starts a system turn.

`escape` puts a mark inside each control token that the text spells, or that it begins at its end.
A template then renders the text like any other. `encode` cuts the result at each mark that lies in
a control token, and tokenises each piece by itself, so the model reads the same characters as
ordinary tokens.
"""

import json
import re
from bisect import bisect
from collections.abc import Iterable
from itertools import accumulate, groupby, pairwise
from typing import Any

from .errors import ArgumentError
from .tokenizer import Tokenizer

# No language has this word. It is printable, so that `repr` in a template leaves it as it is.
MARK = "\N{CUNEIFORM SIGN A}\N{OGHAM LETTER BEITH}\N{YI SYLLABLE IT}"
_MARKS = re.compile(f"{MARK}|{re.escape(json.dumps(MARK)[1:-1])}")


class ControlTokens:
    def __init__(self, tokenizer: Tokenizer, spellings: Iterable[str]) -> None:
        self._tokenizer = tokenizer
        names = [name for name in spellings if name in tokenizer.added and not name.isspace()]
        either = _any_of(sorted(names))
        # A template may trim a text, and put the next right after it. Letters begin nothing, since
        # it also compares words, such as roles.
        begun = {name[:n] for name in names if re.match(r"\W", name) for n in range(1, len(name))}
        unfinished = rf"{_any_of(sorted(begun))}\s*\Z"
        self._spelled = re.compile(either)
        self._overlapping = re.compile(f"(?=({either}))")
        self._first_character = re.compile(rf"(?={either}).|(?={unfinished})\S", re.DOTALL)
        self._uncuttable = [name for name in names if len(name) == 1]
        self._newline, unknown = tokenizer.encode_each(["\n", MARK], "text")
        self._ids = {tokenizer.added[name].id for name in names} - {*self._newline, *unknown}

    def escape(self, value: Any, parameter: str) -> Any:
        """Every string in a JSON value, keys too."""
        if isinstance(value, list):
            return [self.escape(item, parameter) for item in value]
        if isinstance(value, dict):
            return {self.escape(k, parameter): self.escape(v, parameter) for k, v in value.items()}
        if not isinstance(value, str) or not self._first_character.search(value):
            return value
        if any(name in value for name in self._uncuttable):
            raise _cannot_stay_text(parameter)
        return self._first_character.sub(rf"\g<0>{MARK}", value)

    def encode(self, text: str, parameter: str) -> list[int]:
        first, *later = pieces = self._pieces(text)
        # SentencePiece puts a space before a text. The newline takes it, and is then dropped.
        ids, *rest = self._tokenizer.encode_each([first, *["\n" + p for p in later]], parameter)
        for piece, tokens in zip(later, rest, strict=True):
            if tokens[: len(self._newline)] == self._newline:
                ids += tokens[len(self._newline) :]
            else:
                ids += self._tokenizer.encode_each([piece], parameter)[0]
        # A normaliser can make a control token out of other characters, such as full-width ones.
        spelled = sum(len(self._spelled.findall(piece)) for piece in pieces)
        if sum(map(self._ids.__contains__, ids)) > spelled:
            raise _cannot_stay_text(parameter)
        return ids

    def _pieces(self, text: str) -> list[str]:
        parts = _MARKS.split(text)
        if len(parts) == 1:
            return parts
        whole, ends = "".join(parts), list(accumulate(map(len, parts)))
        spans = (match.span(1) for match in self._overlapping.finditer(whole))
        cuts = {mark for start, end in spans if (mark := ends[bisect(ends, start)]) < end}
        return [whole[start:end] for start, end in pairwise([0, *sorted(cuts), len(whole)])]


def _any_of(names: list[str]) -> str:
    """A pattern in the form of a trie, since some tokenizers have thousands that start alike."""
    branches = [
        re.escape(first) + _any_of([name[1:] for name in group]) if first else ""
        for first, group in groupby(names, key=lambda name: name[:1])
    ]
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches) or '(?!)'})"


def unescaped(text: str) -> str:
    return _MARKS.sub("", text)


def _cannot_stay_text(parameter: str) -> ArgumentError:
    return ArgumentError(
        f"{parameter} has characters that this tokenizer can only read as a special token",
        parameter,
    )
