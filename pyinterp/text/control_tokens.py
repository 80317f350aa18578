"""Keeps a user's text from becoming a control token, such as the one that starts a system turn.

`escape` puts a mark inside each control token that the text spells. A template then renders the
text like any other. `encode` cuts the result at each mark that lies in a control token, and
tokenises each piece by itself, so the model reads the same characters as ordinary tokens.

A template can also make a token of parts, when it joins two texts or deletes from one. So `guarded`
renders again with a mark after each character that could begin one.
"""

import json
import re
from bisect import bisect
from collections.abc import Callable, Iterable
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
        self._spelled = re.compile(either)
        self._overlapping = re.compile(f"(?=({either}))")
        self._in_a_token = re.compile(rf"(?={either}).", re.DOTALL)
        # Other added tokens, such as the </think> that templates look for, stay whole.
        begun = {name[:end] for name in names for end in range(1, len(name) + 1)}
        markup = _any_of(sorted(tokenizer.added.keys() - begun))
        initial = _any_of(sorted({name[0] for name in names}))
        self._at_an_initial = re.compile(rf"(?={either}).|(?={initial})(?!{markup}).", re.DOTALL)
        self._uncuttable = [name for name in names if len(name) == 1]
        self._newline, unknown = tokenizer.encode_each(["\n", MARK], "text")
        self._ids = {tokenizer.added[name].id for name in names} - {*self._newline, *unknown}

    def escape(self, value: Any, parameter: str, every_initial: bool = False) -> Any:
        """Every string in a JSON value, keys too."""
        if isinstance(value, list):
            return [self.escape(item, parameter, every_initial) for item in value]
        if isinstance(value, dict):
            escaped = {}
            for key, item in value.items():
                # A template goes by these words, and a token may begin with a letter.
                is_kind = key in ("role", "type") and isinstance(item, str) and item.isidentifier()
                name = self.escape(key, parameter, every_initial and not key.isidentifier())
                escaped[name] = self.escape(item, parameter, every_initial and not is_kind)
            return escaped
        if not isinstance(value, str):
            return value
        if any(name in value for name in self._uncuttable):
            raise _cannot_stay_text(parameter)
        pattern = self._at_an_initial if every_initial else self._in_a_token
        return pattern.sub(rf"\g<0>{MARK}", value)

    def guarded[T](
        self, escape: Callable[[bool], T], render: Callable[[T], str], parameter: str
    ) -> str:
        """`escape` takes `every_initial`, and gives a template's inputs."""
        inputs, marked_inputs = escape(False), escape(True)
        text = render(inputs)
        if marked_inputs == inputs:
            return text
        marked = render(marked_inputs)
        if unescaped(marked) == unescaped(text):
            return marked
        # The marks changed what the template did, so they show only how many tokens are its own.
        if self._count(self._pieces(text)) > self._count(self._pieces(marked)):
            raise ArgumentError(
                f"the chat template would join parts of {parameter} into a special token", parameter
            )
        return text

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
        if sum(map(self._ids.__contains__, ids)) > self._count(pieces):
            raise _cannot_stay_text(parameter)
        return ids

    def _count(self, pieces: list[str]) -> int:
        return sum(len(self._spelled.findall(piece)) for piece in pieces)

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
