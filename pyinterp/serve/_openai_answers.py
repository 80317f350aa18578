"""How OpenAI's API spells a generation, whole or in chunks."""

import codecs
import secrets
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pyinterp.text import tools
from pyinterp.text.model import TextModel

type Json = dict[str, Any]

_IMPOSSIBLE = -9999.0  # JSON has no infinity.


class Scored(NamedTuple):
    token: int
    logprob: float | None  # The first token of a prompt has none.
    top: Mapping[int, float]


@dataclass(slots=True)
class Delta:
    """More of the choice at `index`. Its last one has a finish reason."""

    index: int
    text: str = ""
    tokens: list[Scored] = field(default_factory=list)
    tool_calls: list[tools.ToolCallDelta] = field(default_factory=list)
    outputs: dict[str, list[Any]] = field(default_factory=dict)
    finish_reason: str | None = None
    is_echo: bool = False


def by_choice(deltas: Sequence[Delta]) -> list[list[Delta]]:
    parts = defaultdict[int, list[Delta]](list)
    for delta in deltas:
        parts[delta.index].append(delta)
    return [parts[index] for index in sorted(parts)]


def joined(parts: Sequence[Delta]) -> Delta:
    """One delta for all that those of one choice say, but for their logprobs."""
    choice = Delta(parts[0].index, "".join(part.text for part in parts))
    for part in parts:
        choice.tool_calls += part.tool_calls
        for name, values in part.outputs.items():
            choice.outputs.setdefault(name, []).extend(values)
    choice.finish_reason = parts[-1].finish_reason
    return choice


class CompletionForm:
    """That of /v1/completions."""

    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def __init__(self, tenant: str, text: TextModel) -> None:
        identity = f"{self.id_prefix}-{secrets.token_hex(12)}"
        self.head = {"id": identity, "created": int(time.time()), "model": tenant}
        self._text = text
        self._offsets = defaultdict[int, _Offsets](_Offsets)

    def whole(self, parts: Sequence[Delta]) -> Json:
        """The choice that these deltas make up."""
        choice, logprobs = joined(parts), defaultdict[str, list[Any]](list)
        for part in parts:
            for key, values in (self._logprobs(part) or {}).items():
                logprobs[key] += values
        return _choice(choice, self._whole_text(choice), logprobs or None)

    def openings(self, count: int) -> list[Json]:
        """What a stream of that many choices starts with, each for a chunk of its own."""
        return []

    def chunks(self, delta: Delta) -> Iterator[Json]:
        """The choices that carry a delta, each for a chunk of its own."""
        yield _choice(delta, {"text": delta.text}, self._logprobs(delta))

    def _whole_text(self, choice: Delta) -> Json:
        return {"text": choice.text}

    def _logprobs(self, delta: Delta) -> Json | None:
        if not delta.tokens:
            return None
        spelled = [self._text.token_bytes(each.token) for each in delta.tokens]
        echoed = delta.text if delta.is_echo else None
        return {
            "tokens": list(map(_name, spelled)),
            "token_logprobs": [_finite(each.logprob) for each in delta.tokens],
            "top_logprobs": list(map(self._top, delta.tokens)),
            "text_offset": self._offsets[delta.index].of(spelled, echoed),
        }

    def _top(self, scored: Scored) -> Json | None:
        """It has the chosen token too. Of tokens that spell the same, the likelier stays."""
        if scored.logprob is None:
            return None
        top: Json = {}
        for token, logprob in [*scored.top.items(), (scored.token, scored.logprob)]:
            top.setdefault(_name(self._text.token_bytes(token)), _finite(logprob))
        return top


class ChatForm(CompletionForm):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def openings(self, count: int) -> list[Json]:
        # Clients add a choice to their list when they first see it, so all start here, in order.
        role = {"delta": {"role": "assistant", "content": ""}}
        return [_choice(Delta(index), role) for index in range(count)]

    def chunks(self, delta: Delta) -> Iterator[Json]:
        said: Json = {"content": delta.text} if delta.text else {}
        if delta.tool_calls:
            said["tool_calls"] = _call_deltas(delta.tool_calls)
        # Some clients stop reading at a finish reason, so its chunk has nothing else.
        if said or delta.tokens or delta.outputs:
            unfinished = Delta(delta.index, outputs=delta.outputs)
            yield _choice(unfinished, {"delta": said}, self._logprobs(delta))
        if delta.finish_reason:
            yield _choice(Delta(delta.index, finish_reason=delta.finish_reason), {"delta": {}})

    def _whole_text(self, choice: Delta) -> Json:
        message: Json = {"role": "assistant", "content": choice.text, "refusal": None}
        if choice.tool_calls:
            message |= {
                "content": choice.text or None,
                "tool_calls": tools.joined(choice.tool_calls),
            }
        return {"message": message}

    def _logprobs(self, delta: Delta) -> Json | None:
        content = [
            self._entry(token, logprob)
            | {"top_logprobs": [self._entry(*each) for each in top.items()]}
            for token, logprob, top in delta.tokens
        ]
        return {"content": content} if content else None

    def _entry(self, token: int, logprob: float | None) -> Json:
        spelled = self._text.token_bytes(token)
        return {"token": _name(spelled), "logprob": _finite(logprob), "bytes": list(spelled)}


def _choice(delta: Delta, text: Json, logprobs: Json | None = None) -> Json:
    outputs = {"outputs": delta.outputs} if delta.outputs else {}
    ending = {"logprobs": logprobs, "finish_reason": delta.finish_reason}
    return {"index": delta.index} | text | ending | outputs


def _call_deltas(deltas: Sequence[tools.ToolCallDelta]) -> list[Json]:
    """One for each call, since clients would take two with one index in a chunk for two calls."""
    calls: dict[int, Json] = {}
    for delta in deltas:
        call = calls.setdefault(delta.index, {"index": delta.index, "function": {"arguments": ""}})
        call["function"]["arguments"] += delta.arguments
        if delta.name is not None:
            call |= {"id": delta.id, "type": "function"}
            call["function"]["name"] = delta.name
    return list(calls.values())


def _name(spelled: bytes) -> str:
    try:
        return spelled.decode()
    except UnicodeDecodeError:  # a part of a character
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in spelled)


def _finite(logprob: float | None) -> float | None:
    return logprob and max(logprob, _IMPOSSIBLE)


class _Offsets:
    """Where each token of one choice starts in its text, in characters."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._length = 0

    def of(self, tokens: list[bytes], echoed: str | None) -> list[int]:
        starts = []
        for token in tokens:
            starts.append(self._length)
            self._length += len(self._decoder.decode(token))
        if echoed is None:
            return starts
        # A tokenizer may put a special token or a space before the prompt, which its text lacks.
        added, self._length = self._length - len(echoed), len(echoed)
        return [max(0, start - added) for start in starts]
