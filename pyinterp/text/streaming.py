"""Turns tokens into text as they come, holding back what may yet change."""

from collections.abc import Sequence

from .errors import ArgumentError
from .tokenizer import Tokenizer

INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
MAX_CONTEXT_TOKENS = 16
MAX_STOPS, MAX_STOP_CHARACTERS = 16, 1000
FIRST_MARK = 0x100000  # of Unicode's last plane, which is for private use


class Detokenizer:
    """A character may span tokens, and a token's text may depend on the token before it.

    So this decodes a short window of tokens, and gives the part that it has not given yet.
    """

    def __init__(self, tokenizer: Tokenizer, before: Sequence[int]) -> None:
        self._decode = tokenizer.decode
        self._window = self._end_of(before)
        text = self._decode(self._window)
        # A prompt may end inside a character, which is then the first that the completion gives.
        self._given = len(text.rstrip(INCOMPLETE))
        self._unfinished = len(text) - self._given
        self._context = 0 if self._unfinished else len(self._window)

    def _end_of(self, before: Sequence[int]) -> list[int]:
        """The fewest of its last tokens whose text starts with a whole character."""
        for count in range(1, min(len(before), MAX_CONTEXT_TOKENS) + 1):
            text = self._decode(before[-count:])
            if text and not text.startswith(INCOMPLETE):
                return list(before[-count:])
        return list(before[-MAX_CONTEXT_TOKENS:])

    def add(self, token: int) -> str:
        self._window.append(token)
        text = self._decode(self._window)
        new = text.rstrip(INCOMPLETE)[self._given :]
        if new and not text.endswith(INCOMPLETE):
            self._start_window(self._window[self._context :])
        else:
            self._given += len(new)
        return self._without_prompt(new) if new else new

    def rest(self) -> str:
        """An unfinished character at the very end, as the tokenizer would show it."""
        return self._without_prompt(self._decode(self._window)[self._given :])

    def _without_prompt(self, new: str) -> str:
        """Drops the prompt's last character if it turned out never to be finished."""
        count, self._unfinished = self._unfinished, 0
        return new[:count].lstrip(INCOMPLETE) + new[count:]

    def _start_window(self, context: list[int]) -> None:
        self._window, self._context = context, len(context)
        self._given = len(self._decode(context))


class SpaceCleaner:
    """transformers' clean_up_tokenization_spaces, which drops the space before punctuation."""

    JOINED = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")

    def __init__(self) -> None:
        self._held = ""

    def add(self, new: str, is_last: bool) -> str:
        text = self._held + new
        # Each of them starts with a space, so none reaches over three other characters.
        ends = (end for end in range(len(text), 0, -1) if " " not in text[max(0, end - 3) : end])
        safe = len(text) if is_last else next(ends, 0)
        text, self._held = text[:safe], text[safe:]
        for spaced in self.JOINED:
            text = text.replace(spaced, spaced.strip())
        return text


class StopStrings:
    """Passes text through up to the first stop string, and never a part of that string."""

    def __init__(self, stop: str | Sequence[str] | None) -> None:
        stops = [stop] if isinstance(stop, str) else [] if stop is None else stop
        if not isinstance(stops, list | tuple) or len(stops) > MAX_STOPS:
            raise ArgumentError(f"stop must be text, or a list of up to {MAX_STOPS}", "stop")
        if not all(isinstance(s, str) and 0 < len(s) <= MAX_STOP_CHARACTERS for s in stops):
            raise ArgumentError(
                f"each stop string must be text of 1 to {MAX_STOP_CHARACTERS} characters", "stop"
            )
        self._stops = tuple(stops)
        self._marks: dict[int, str] = {}  # by token
        self._held = ""
        self.found = False

    def watch_special_tokens(self, tokenizer: Tokenizer) -> None:
        """They have no text, so each one that a stop string spells gets a character as its mark."""
        marked = []
        for stop in self._stops:
            for token, spelling in tokenizer.special_tokens_in(stop).items():
                mark = self._marks.setdefault(token, chr(FIRST_MARK + len(self._marks)))
                stop = stop.replace(spelling, mark)
            marked.append(stop)
        self._stops = tuple({*self._stops, *marked})

    def add(self, new: str, token: int = -1) -> str:
        if not self._stops:
            return new
        text = self._held + new + self._marks.get(token, "")
        starts = [text.index(stop) for stop in self._stops if stop in text]
        if starts:
            self.found, self._held = True, ""
            return self._unmarked(text[: min(starts)])
        safe = min(_start_of_prefix(text, stop) for stop in self._stops)
        self._held = text[safe:]
        return self._unmarked(text[:safe])

    @property
    def held(self) -> str:
        """The text that could still become a stop string."""
        return self._unmarked(self._held)

    def release(self) -> str:
        """Give up on what is held."""
        held, self._held = self.held, ""
        return held

    def _unmarked(self, text: str) -> str:
        return text.translate(dict.fromkeys(map(ord, self._marks.values())))


def _start_of_prefix(text: str, stop: str) -> int:
    """Where the longest end of `text` that could grow into `stop` starts."""
    start = text.find(stop[0], max(0, len(text) - len(stop)))
    while start >= 0 and not stop.startswith(text[start:]):
        start = text.find(stop[0], start + 1)
    return len(text) if start < 0 else start
