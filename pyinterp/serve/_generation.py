"""A generation as a tenant's job, and its text as the event loop reads it."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from pyinterp._tenants.replica import Seat
from pyinterp.serve._exchange import Exchange
from pyinterp.serve._http import Refusal
from pyinterp.serve._openai_bodies import GenerationRequest
from pyinterp.serve._repository import Served
from pyinterp.text.cache_budget import WAITING
from pyinterp.text.errors import ArgumentError, ContextError
from pyinterp.text.steps import Progress, Steps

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
        self._progress = Progress()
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
        exchange.start(self._served, self._job, seconds, "generate_timeout")
        done = False
        while not done:
            await self._wait()
            done = exchange.done  # Read first: the job may add its last text at any moment.
            if ready := len(self._deltas):
                yield [self._deltas.popleft() for _ in range(ready)]
        exchange.result(WAITING if self._progress.waits_for_cache else "running")

    async def _wait(self) -> None:
        """The tenant's `timeout` applies to each step, so a stuck handler is found as early."""
        limit = self._served.config.timeout
        while True:
            started = self._progress.step_started
            left = limit if started is None else started + limit - time.monotonic()
            try:
                async with asyncio.timeout(max(left, 0)):
                    return await self._exchange.wait()
            except TimeoutError:
                if started is not None and self._progress.step_started == started:
                    when = f"after {limit:g} s (its timeout) in one step of a generation"
                    raise self._exchange.timed_out(when) from None

    def _job(self, seat: Seat) -> None:
        tenant, options = self._served.tenant, self._request.options
        # All are checked before any text goes out, since the status goes with the first text.
        requests = []
        for prompt in self._request.prompts:
            seat.check()
            self._progress.begin_step()
            with naming_parameters(self._request.names):
                requests.append(tenant._generation_request(prompt, **options))
        for index, request in enumerate(requests):
            with Steps(seat, request, seat.check, self._progress) as steps:
                self._read(index, steps)

    def _read(self, index: int, steps: Steps) -> None:
        exchange, metrics = self._exchange, self._exchange.repository.metrics
        generated = metrics.generated_tokens.labels(exchange.name)
        metrics.prompt_tokens.labels(exchange.name).inc(steps.prompt_tokens)
        self._prompt_tokens += steps.prompt_tokens
        for piece in steps:
            if not self._new_tokens:
                waited = time.monotonic() - exchange.arrival
                metrics.first_token.labels(exchange.name).observe(waited)
            self._new_tokens += 1
            generated.inc()
            if piece.text or steps.finish_reason:
                exchange.count_output(_BYTES_PER_DELTA + len(piece.text))
                self._deltas.append(Delta(index, piece.text, steps.finish_reason))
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
