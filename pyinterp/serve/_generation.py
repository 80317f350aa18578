"""The choices of one request as jobs, and their text as the event loop reads it."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from pyinterp._engine.request import Request, Work
from pyinterp._tenants.completion import Completion, Piece
from pyinterp.serve._exchange import Exchange
from pyinterp.serve._json import emitted_bytes
from pyinterp.serve._openai_answers import Delta, Scored
from pyinterp.serve._openai_bodies import Generating
from pyinterp.serve._text_requests import admit, naming_fields

# What a delta, and each log-probability in it, holds beside its text until it is sent.
_BYTES_PER_DELTA, _BYTES_PER_LOGPROB = 512, 256


class Generation:
    """Making one admits the request. Its jobs never wait for a slow reader."""

    def __init__(self, exchange: Exchange, body: Generating) -> None:
        self._exchange, self._body = exchange, body
        self._prompts, self._options = body.prompts(), body.options()
        # The time to the first token would tell one caller what another had asked.
        self._options["cache_salt"] = repr((exchange.visit.caller.identity, body.cache_salt))
        admit(exchange, body, "generate_timeout", len(self._prompts) * body.n)
        self._tenant, self._step_seconds = exchange.served.tenant, exchange.served.config.timeout
        self._metrics = exchange.repository.metrics.of_tokens(exchange.name)
        self._deltas: deque[Delta] = deque()
        self._completions: dict[int, Completion] = {}  # by the choice's index
        self._new_tokens = [0] * len(exchange.jobs)
        self._prompt_tokens = 0

    @property
    def usage(self) -> dict[str, Any]:
        firsts = (self._completions[index] for index in self._first_choices)
        return {
            "prompt_tokens": self._prompt_tokens,
            "completion_tokens": sum(self._new_tokens),
            "total_tokens": self._prompt_tokens + sum(self._new_tokens),
            "prompt_tokens_details": {"cached_tokens": sum(each.cached_tokens for each in firsts)},
        }

    @property
    def _first_choices(self) -> range:
        """Each prompt's. It is counted once, and its other choices take this one's prefill."""
        return range(0, len(self._new_tokens), self._body.n)

    async def batches(self) -> AsyncIterator[list[Delta]]:
        """Start the jobs, and give whatever is ready each time that there is some."""
        exchange = self._exchange
        unfinished = exchange.jobs
        unfinished[0].start(self._begin)
        while unfinished:
            await self._wait()
            done = [
                job for job in unfinished if job.done()
            ]  # first, since they add text until then
            if ready := len(self._deltas):
                yield [self._deltas.popleft() for _ in range(ready)]
            for job in done:
                exchange.result(job)
            unfinished = [job for job in unfinished if job not in done]

    async def _wait(self) -> None:
        """The tenant's `timeout` applies to each step, so a stuck handler is found as early."""
        while True:
            starts = (job.busy_since for job in self._exchange.jobs if not job.done())
            now = time.monotonic()
            left = min(filter(None, starts), default=now) + self._step_seconds - now
            if left <= 0:
                when = f"after {self._step_seconds:g} s (its timeout) in one step of a generation"
                raise self._exchange.timed_out(when)
            try:
                async with asyncio.timeout(left):
                    return await self._exchange.wait()
            except TimeoutError:
                pass

    # On the engine's threads.

    def _begin(self, request: Request) -> Work[None]:
        """The first job checks all prompts, since the status goes out with the first text."""
        for index in self._first_choices:
            request.check()
            self._completions[index] = self._completion(index)
        self._prompt_tokens = sum(each.prompt_tokens for each in self._completions.values())
        self._metrics.prompt.inc(self._prompt_tokens)
        self._exchange.visit.notes["prompt_tokens"] = self._prompt_tokens
        for index in self._first_choices[1:]:
            self._start(index)
        return self._work(0, request)

    def _start(self, index: int) -> None:
        for job in self._exchange.jobs[
            index : index + 1
        ]:  # There are none once the client has left.
            job.start(partial(self._work, index))

    def _completion(self, index: int) -> Completion:
        prompt, choice = divmod(index, self._body.n)
        seed = None if self._body.seed is None else (self._body.seed + choice) % 2**64
        with naming_fields(self._body):
            return self._tenant._completion(self._prompts[prompt], **self._options, seed=seed)

    def _work(self, index: int, request: Request) -> Work[None]:
        if index not in self._completions:
            self._completions[index] = self._completion(index)
        completion = self._completions[index]
        yield from completion.work(request, partial(self._add_piece, index))
        if not self._new_tokens[index]:  # as with max_tokens=0
            self._after_prefill(index)
            self._add(Delta(index, outputs=request.outputs, finish_reason=completion.finish_reason))

    def _after_prefill(self, index: int) -> None:
        completion = self._completions[index]
        if index == 0:
            self._metrics.first_token.observe(time.monotonic() - self._exchange.arrival)
        if index in self._first_choices:
            self._metrics.cached.inc(completion.cached_tokens)
            for other in range(index + 1, index + self._body.n):
                self._start(other)
        if getattr(self._body, "echo", False):
            self._add(self._echo(index, completion))

    def _echo(self, index: int, completion: Completion) -> Delta:
        prompt, tokens = self._prompts[index // self._body.n], completion.tokens
        if not isinstance(prompt, str) or self._body.truncate_prompt_tokens:
            tokenizer = self._tenant._text_model("generate").tokenizer()
            prompt = tokenizer.decode(tokens[: completion.prompt_tokens], skip_special_tokens=False)
        delta = Delta(index, prompt, is_echo=True)
        if self._options["logprobs"] is not None:
            delta.tokens = [Scored(tokens[0], None, {}), *map(_scored, completion.prompt_pieces)]
        return delta

    def _add_piece(self, index: int, piece: Piece) -> None:
        if not self._new_tokens[index]:
            self._after_prefill(index)
        self._new_tokens[index] += 1
        self._metrics.generated.inc()
        self._exchange.visit.notes["completion_tokens"] = sum(self._new_tokens)
        tokens = [] if piece.logprob is None else [_scored(piece)]
        reason, outputs = self._completions[index].finish_reason, piece.outputs or {}
        if piece.text or tokens or piece.tool_calls or outputs or reason:
            self._add(Delta(index, piece.text, tokens, [*piece.tool_calls], outputs, reason))

    def _add(self, delta: Delta) -> None:
        logprobs = sum(1 + len(each.top) for each in delta.tokens)
        size = _BYTES_PER_DELTA + _BYTES_PER_LOGPROB * logprobs + len(delta.text)
        self._exchange.count_output(size + (emitted_bytes(delta.outputs) if delta.outputs else 0))
        self._deltas.append(delta)
        if self._body.stream:
            self._exchange.notify()


def _scored(piece: Piece) -> Scored:
    return Scored(piece.token, piece.logprob, piece.top_logprobs or {})
