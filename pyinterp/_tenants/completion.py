"""The work of a request to a decoder: prefill in chunks, and then one token at each step."""

import time
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import pyinterp
from pyinterp import Tensor, _host
from pyinterp._engine import kv_cache, memory
from pyinterp._engine.kv_cache import KVCache
from pyinterp._engine.request import Request, Work
from pyinterp._errors import SetupError
from pyinterp._program.decoder import Decoder
from pyinterp._tenants import inside
from pyinterp._tenants.forward import replica_of
from pyinterp._tenants.sampling import Sampling
from pyinterp.text.answer import Answer
from pyinterp.text.errors import ArgumentError, ContextError
from pyinterp.text.model import TextModel
from pyinterp.text.prompts import is_chat, is_integer, prompt_tokens
from pyinterp.text.tools import ToolCallDelta

CHUNK_TOKENS = 256
SCORED_CHUNK_TOKENS = 128  # Each has a row of logits.
# A handler can see where the chunks end, so for its tenant they are always the same (law 6). They
# are small, since its work for each may be slow.
HANDLED_CHUNK_TOKENS = 32
MAX_LOGPROBS = 20
# A cancelled request stops by itself after the step that it is in, unless that seems stuck.
PATIENCE_SECONDS = 2.0
# The processor's time that a request's text, such as its grammar's masks, may take on the
# scheduler's thread: some to start with, and more for each token. Past that it needs its own.
TEXT_SECONDS, TEXT_SECONDS_PER_TOKEN = 0.003, 0.0005

PROMPT_OPTIONS = (
    "chat_template_kwargs",
    "continue_final_message",
    "add_generation_prompt",
    "truncate_prompt_tokens",
)


class Piece(NamedTuple):
    """One new token, with the text that became certain with it, which may be none."""

    text: str
    token: int
    logprob: float | None = None
    top_logprobs: dict[int, float] | None = None  # by token, from the likeliest down
    outputs: dict[str, list[Any]] | None = None  # what handlers emitted since the last piece
    tool_calls: tuple[ToolCallDelta, ...] = ()


class Completion:
    """The arguments of `generate`, checked and tokenised, and then what its work has found."""

    def __init__(
        self,
        text: TextModel,
        decoder: Decoder,
        prompt: Any,
        *,
        max_new_tokens: int | None = None,
        logprobs: int | None = None,
        prompt_logprobs: int | None = None,
        cache_salt: str | None = None,
        on_logits: Callable[[Tensor], object] | None = None,
        **options: Any,
    ) -> None:
        """`on_logits` gets each new token's, and also the prompt's with `prompt_logprobs`.

        `options` are those of `Sampling`, of `Answer`, and PROMPT_OPTIONS.
        """
        if max_new_tokens is not None:
            _check_count("max_new_tokens", max_new_tokens, 1 if prompt_logprobs is None else 0)
        for name, count in (("logprobs", logprobs), ("prompt_logprobs", prompt_logprobs)):
            if count is not None:
                _check_count(name, count, 0, MAX_LOGPROBS)
        if not isinstance(cache_salt, str | None):
            raise ArgumentError(f"cache_salt must be text, not {cache_salt!r:.40}", "cache_salt")
        sampling = {name: options.pop(name, None) for name in Sampling.names()}
        if isinstance(sampling["logit_bias"], Mapping):  # The caller may change its own.
            sampling["logit_bias"] = dict(sampling["logit_bias"])
        reading = {name: options.pop(name) for name in PROMPT_OPTIONS if name in options}
        tools = None if options.get("tool_choice") == "none" else options.get("tools")
        self.tokens = prompt_tokens(text, prompt, tools=tools, **reading)
        if reading.get("truncate_prompt_tokens") == -1:  # The answer has to fit too.
            reading["truncate_prompt_tokens"] = max(1, text.max_length - (max_new_tokens or 1))
            if len(self.tokens) > reading["truncate_prompt_tokens"]:
                self.tokens = prompt_tokens(text, prompt, tools=tools, **reading)
        self.prompt_tokens = len(self.tokens)

        saved = text.generation.defaults(self.prompt_tokens)
        self._sampling = Sampling(
            **{k: saved.get(k) if v is None else v for k, v in sampling.items()}
        )
        self._sampling.check(text.vocabulary_size)
        self.max_new_tokens = _fitting_length(text, decoder, self.prompt_tokens, max_new_tokens)
        if max_new_tokens is None:
            self.max_new_tokens = min(self.max_new_tokens, saved.get("max_new_tokens", 2**62))
        if self.max_new_tokens:
            text.generation.check(samples=self._sampling.temperature != 0)
        continues = not is_chat(prompt) or bool(reading.get("continue_final_message"))
        self._answer = Answer(
            text, self.tokens, self.max_new_tokens, continues=continues, **options
        )
        self._mask = self._answer.mask()
        self._text_seconds_left = TEXT_SECONDS
        self._decoder, self._salt, self._on_logits = decoder, cache_salt, on_logits
        self._logprobs, self._prompt_logprobs = logprobs, prompt_logprobs

        self.cached_tokens = 0
        # For each token of the prompt but the first, if they were asked for. They have no text.
        self.prompt_pieces: list[Piece] = []
        self.finish_reason: str | None = None

    def work(self, request: Request, on_piece: Callable[[Piece], object]) -> Work[None]:
        """`on_piece` may be called on the scheduler's thread, and must be quick."""
        replica, decoder = replica_of(request), self._decoder
        program = replica.description["program"]
        assert program is not None
        request.patience = PATIENCE_SECONDS
        request.native.set_prompt(self.tokens)
        self._sampling.apply(request.native)

        chunk, alignment = CHUNK_TOKENS, 1
        if replica.description["has_handlers"]:
            chunk = alignment = HANDLED_CHUNK_TOKENS
        # The last token is always computed, for its logits.
        reuse = range(0, self.prompt_tokens, alignment)
        if self._prompt_logprobs is not None:
            chunk, reuse = min(chunk, SCORED_CHUNK_TOKENS) if decoder.scores_many else 1, range(0)
        key = replica.prefix_key(request, self._salt) if decoder.position_dims else None
        length = self.prompt_tokens + self.max_new_tokens
        cache = KVCache(request, decoder, self.tokens, length, key)
        try:
            yield from cache.open(program, reuse)
            self.cached_tokens = cache.computed
            while self.finish_reason is None:
                end = min(cache.computed + chunk, len(self.tokens))
                yield from self._step(request, cache, end, on_piece)
        finally:
            is_valid = replica.state == "up" and self._holds(request, key)
            # A failed step may have left NaN past the prefix, which a mask does not hide.
            cache.close(self.tokens, is_valid and not request.native.failed)

    def _holds(self, request: Request, key: Hashable) -> bool:
        return key == replica_of(request).prefix_key(request, self._salt)

    def _step(
        self, request: Request, cache: KVCache, end: int, on_piece: Callable[[Piece], object]
    ) -> Work[None]:
        native, begin = request.native, cache.computed
        is_last_chunk = end == len(self.tokens)
        samples = is_last_chunk and self.max_new_tokens > 0
        scored = self._prompt_logprobs if begin < self.prompt_tokens else None
        keeps_logits = self._on_logits is not None and (samples or scored is not None)
        yield from cache.reserve(end)
        task = _host.Task.decode(
            native,
            cache.instance,
            begin,
            end,
            samples,
            -1 if scored is None else scored,
            -1 if self._logprobs is None else self._logprobs,
            None if self._mask is None else pyinterp.from_dlpack(self._mask),
            keeps_logits,
        )
        if cache.leader and self._holds(request, cache.key) and (common := cache.borrow_prefix()):
            task.share_prefix(*common)
        yield task
        if native.failed:
            yield None
            request.call(inside.task_outputs)  # It raises the error as the tenant saw it.
        cache.advance(end, task.is_reusable)
        if keeps_logits and self._on_logits:
            yield None
            self._on_logits(native.take_result())

        found = [(logprob, dict(top)) for logprob, top in task.logprobs]
        if scored is not None:
            following = self.tokens[begin + 1 : end + 1]
            self.prompt_pieces += [Piece("", t, *f) for t, f in zip(following, found, strict=False)]
        if samples:
            self.tokens.append(token := native.last_token)
            text, calls = yield from self._read(token, native.stop_asked)
            logprob, top = (None, None) if self._logprobs is None else found[-1]
            on_piece(Piece(text, token, logprob, top, request.take_outputs(), calls))
        elif is_last_chunk:
            request.take_outputs()
            self.finish_reason = "length"

    def _read(self, token: int, stop_asked: bool) -> Work[tuple[str, tuple[ToolCallDelta, ...]]]:
        if self._text_seconds_left < 0:
            yield None
        started = time.thread_time()
        said = self._answer.add(token, stop_asked)
        self.finish_reason, self._mask = self._answer.finish_reason, self._answer.mask()
        spent = time.thread_time() - started
        left = self._text_seconds_left + TEXT_SECONDS_PER_TOKEN - spent
        self._text_seconds_left = min(left, TEXT_SECONDS)
        return said


def _check_count(name: str, value: Any, least: int, most: float = float("inf")) -> None:
    if not is_integer(value) or not least <= value <= most:
        bounds = f"of {least} or more" if most == float("inf") else f"from {least} to {most}"
        raise ArgumentError(f"{name} must be an integer {bounds}, not {value!r:.40}", name)


def affordable_tokens(text: TextModel, decoder: Decoder) -> int:
    tokens = kv_cache.most_tokens(decoder)
    if tokens < 2:  # one of a prompt, and a new one
        raise SetupError(
            f"the memory for KV caches ({memory.KV_VARIABLE}) is {memory.budget().kv_caches} "
            f"bytes, too little for any request to {text.folder}, at {decoder.bytes_per_token} "
            "a token"
        )
    return tokens


def _fitting_length(text: TextModel, decoder: Decoder, prompt: int, wanted: int | None) -> int:
    limit, reason = text.max_length, "the model's context is"
    affordable = affordable_tokens(text, decoder)
    if affordable < limit:
        limit = affordable
        reason = f"one request's share of the memory for KV caches ({memory.KV_VARIABLE}) holds"
    if prompt + (wanted != 0) > limit:
        raise ContextError(
            f"{reason} {limit} tokens, and the prompt's {prompt} leave no room for more", "prompt"
        )
    if wanted is not None and prompt + wanted > limit:
        raise ContextError(
            f"{reason} {limit} tokens, so after a prompt of {prompt} there is room for "
            f"{limit - prompt} new ones, not {wanted}",
            "max_new_tokens",
        )
    return limit - prompt if wanted is None else int(wanted)
