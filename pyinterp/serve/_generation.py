"""A generation as a tenant's job, and its text as the event loop reads it."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from pyinterp._engine.request import Request, Work
from pyinterp._tenants.completion import Completion, Piece
from pyinterp.serve._exchange import Exchange
from pyinterp.serve._http import Refusal
from pyinterp.serve._openai_bodies import GenerationRequest
from pyinterp.serve._repository import Served
from pyinterp.text.errors import ArgumentError, ContextError

_BYTES_PER_DELTA = 256  # what one holds beside its text, until it is sent


@dataclass(frozen=True, slots=True)
class Delta:
    """More text for the prompt at `index`. Its last one has a finish reason."""

    index: int
    text: str
    finish_reason: str | None


class Generation:
    """The job never waits for the client, so a slow reader keeps no interpreter busy."""

    def __init__(self, exchange: Exchange, served: Served, request: GenerationRequest) -> None:
        self._exchange = exchange
        self._served = served
        self._request = request
        self._deltas: deque[Delta] = deque()
        self._completions: list[Completion] = []
        self._prompt_tokens = 0
        self._new_tokens = 0

    @property
    def usage(self) -> dict[str, int]:
        return {
            "prompt_tokens": self._prompt_tokens,
            "completion_tokens": self._new_tokens,
            "total_tokens": self._prompt_tokens + self._new_tokens,
        }

    async def batches(self) -> AsyncIterator[list[Delta]]:
        """Start the job, and give whatever text is ready each time that there is some."""
        exchange = self._exchange
        seconds = self._served.config.generate_timeout
        for index in range(len(self._request.prompts)):
            exchange.start(self._served, partial(self._job, index), seconds, "generate_timeout")
            done = False
            while not done:
                await self._wait()
                done = exchange.done  # Read first: the job may add its last text at any moment.
                if ready := len(self._deltas):
                    yield [self._deltas.popleft() for _ in range(ready)]
            exchange.result()

    async def _wait(self) -> None:
        """The tenant's `timeout` applies to each step, so a stuck handler is found as early."""
        limit = self._served.config.timeout
        while True:
            started = self._exchange.busy_since
            left = limit if started is None else started + limit - time.monotonic()
            try:
                async with asyncio.timeout(max(left, 0)):
                    return await self._exchange.wait()
            except TimeoutError:
                if started is not None and self._exchange.busy_since == started:
                    when = f"after {limit:g} s (its timeout) in one step of a generation"
                    raise self._exchange.timed_out(when) from None

    def _job(self, index: int, request: Request) -> Work[None]:
        tenant, options = self._served.tenant, self._request.options
        # All are checked before any text goes out, since the status goes with the first text.
        for prompt in self._request.prompts[len(self._completions) :]:
            request.check()
            with naming_parameters(self._request.names):
                self._completions.append(tenant._completion(prompt, **options))
        completion, exchange = self._completions[index], self._exchange
        exchange.repository.metrics.prompt_tokens.labels(exchange.name).inc(
            completion.prompt_tokens
        )
        self._prompt_tokens += completion.prompt_tokens
        yield from completion.work(request, partial(self._add, index))

    def _add(self, index: int, piece: Piece) -> None:
        exchange, metrics = self._exchange, self._exchange.repository.metrics
        if not self._new_tokens:
            metrics.first_token.labels(exchange.name).observe(time.monotonic() - exchange.arrival)
        self._new_tokens += 1
        metrics.generated_tokens.labels(exchange.name).inc()
        finish_reason = self._completions[index].finish_reason
        if piece.text or finish_reason:
            exchange.count_output(_BYTES_PER_DELTA + len(piece.text))
            self._deltas.append(Delta(index, piece.text, finish_reason))
            if self._request.stream:
                exchange.notify()


@contextmanager
def naming_parameters(names: Mapping[str, str]) -> Iterator[None]:
    """Turn a refusal by generate or embed into one that names the request's own parameter."""
    try:
        yield
    except ArgumentError as error:
        keyword = error.parameter
        code = "context_length_exceeded" if isinstance(error, ContextError) else None
        param = keyword and names.get(keyword, keyword)
        raise Refusal(400, str(error), param=param, code=code) from None
