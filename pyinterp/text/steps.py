"""The generation loop. It runs on a tenant's worker thread, and enters the tenant once a token."""

import time
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

import pyinterp
from pyinterp._tenants.inside import call_program
from pyinterp._tenants.replica import Seat
from pyinterp._tensor.arrays import to_numpy

from . import cache_budget
from .errors import ArgumentError, ContextError
from .inside import new_instance
from .model import TextModel
from .prompts import is_chat, is_integer, prompt_tokens
from .sampling import Sampler
from .streaming import Detokenizer, StopStrings

# A prompt is read this many tokens at a time, so the requests that share its passes keep decoding.
# It must not depend on the load: other pieces would round differently, and change the answer.
PIECE_TOKENS = 32


class Piece(NamedTuple):
    """One new token, with the text that became certain with it, which may be none."""

    text: str
    token: int


class Progress:
    """What a generation is doing, for another thread to read."""

    def __init__(self) -> None:
        self.step_started: float | None = None  # by time.monotonic; None while it waits
        self.waits_for_cache = False

    def begin_wait(self) -> None:
        self.step_started = None
        self.waits_for_cache = True

    def begin_step(self) -> None:
        self.step_started = time.monotonic()
        self.waits_for_cache = False


class Request:
    """The arguments of `generate`, checked and tokenised."""

    def __init__(
        self,
        model: TextModel,
        prompt: Any,
        *,
        max_new_tokens: int | None = None,
        temperature: float = 0,
        top_p: float | None = None,
        top_k: int | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
        on_logits: Callable[[NDArray[Any]], object] | None = None,
    ) -> None:
        if max_new_tokens is not None and (not is_integer(max_new_tokens) or max_new_tokens < 1):
            raise ArgumentError(
                f"max_new_tokens must be an integer of 1 or more, not {max_new_tokens!r:.40}",
                "max_new_tokens",
            )
        self.sampler = Sampler(temperature, top_p, top_k, seed)
        self.stops = StopStrings(stop)
        self.stops.watch_special_tokens(model.tokenizer())
        self.tokens = prompt_tokens(model, prompt)
        self.max_new_tokens = _fitting_length(model, len(self.tokens), max_new_tokens)
        self.cache_bytes_per_token = model.cache_bytes_per_token
        self.end_tokens = model.end_tokens
        # A reply is a text of its own, while a completion continues its prompt.
        self.detokenizer = Detokenizer(model.tokenizer(), [] if is_chat(prompt) else self.tokens)
        self.on_logits = on_logits


def _fitting_length(model: TextModel, prompt: int, wanted: int | None) -> int:
    limit, reason = model.max_length, "the model's context is"
    affordable = model.affordable_tokens()
    if affordable < limit:
        limit = affordable
        reason = f"one request's share of the memory for caches ({cache_budget.VARIABLE}) holds"
    if prompt >= limit:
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


class Steps:
    """An iterator that computes each Piece when it is asked for. Closing it frees the cache."""

    def __init__(
        self, seat: Seat, request: Request, check: Callable[[], None], progress: Progress
    ) -> None:
        """`check` raises once the request is no longer wanted."""
        self.prompt_tokens = len(request.tokens)
        self.new_tokens = 0
        self.finish_reason: str | None = None
        self._request = request
        self._tokens = _new_tokens(seat, request, check, progress)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Piece:
        request = self._request
        token = next(self._tokens)
        self.new_tokens += 1
        ended = token in request.end_tokens
        is_last = ended or self.new_tokens == request.max_new_tokens

        text = "" if ended else request.detokenizer.add(token)
        if is_last:
            text += request.detokenizer.rest()
        text = request.stops.add(text, token)
        if is_last or request.stops.found:
            text += request.stops.held
            self.finish_reason = "stop" if ended or request.stops.found else "length"
            self.close()
        return Piece(text, token)

    def close(self) -> None:
        self._tokens.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _new_tokens(
    seat: Seat, request: Request, check: Callable[[], None], progress: Progress
) -> Generator[int]:
    budget, tenant = cache_budget.process_budget(), seat.replica.interpreter.name
    token_bytes = request.cache_bytes_per_token
    size = (len(request.tokens) + request.max_new_tokens) * token_bytes
    position = 0
    progress.begin_wait()
    with budget.reserve(tenant, size, check) as reservation:

        def keep_only_what_is_filled(_: object) -> None:
            budget.shrink(reservation, (position + PIECE_TOKENS) * token_bytes)

        # A job that was stopped takes no further step, but may be stuck in this one for ever.
        assert seat.job is not None
        seat.job.add_done_callback(keep_only_what_is_filled)
        progress.begin_step()
        instance = seat.call(new_instance)
        try:
            unread = request.tokens
            while True:
                for start in range(0, len(unread), PIECE_TOKENS):
                    check()
                    progress.begin_step()
                    piece = unread[start : start + PIECE_TOKENS]
                    ids = pyinterp.from_dlpack(np.array([piece], dtype=np.int64))
                    positions = pyinterp.from_dlpack(np.arange(position, position + len(piece)))
                    output = seat.call(call_program, instance, ids, positions)
                    position += len(piece)
                logits = to_numpy(output).reshape(-1)
                if request.on_logits:
                    request.on_logits(logits.copy())
                unread = [request.sampler.pick(logits)]
                yield unread[0]
        except Exception:
            instance.reset()  # This frees the cache, though the traceback holds the instance.
            raise
