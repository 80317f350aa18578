"""One request to a tenant, from admission to the last byte written.

The stages are: admit, read the body, run a job, send the answer. The job runs on one of the
tenant's threads, and decodes, computes and encodes there. Everything else is on the event loop.
"""

import asyncio
import contextlib
import logging
import time
import traceback
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from pyinterp._engine.request import Body
from pyinterp._engine.request import Request as Job
from pyinterp._errors import TimedOut, Unavailable, UsageError, origin_of
from pyinterp._tenants.explaining import explain
from pyinterp.serve import _http as http
from pyinterp.serve._admission import Allowance
from pyinterp.serve._repository import Repository, Served
from pyinterp.serve._threads import waker

log = logging.getLogger("pyinterp.serve")

type Piece = bytes | memoryview

_WRITE_BYTES = 256 * 1024
_SMALL_BODY_BYTES = 64 * 1024
_TINY_CHUNK_BYTES = 4096


class Exchange:
    def __init__(self, repository: Repository, request: Request, send: Send) -> None:
        self.repository = repository
        self.request = request
        self.arrival = time.monotonic()
        self.name = ""  # the tenant's, once it is known to be one
        self.status = 200
        self.answering = False
        self._send = send
        self._allowance: Allowance | None = None
        self._body: list[bytes] = []
        self._output_bytes = 0
        self._job: Job | None = None
        self._time_allowed = ""  # to the job, in the words of an error
        self._departure: asyncio.Task[None] | None = None
        self._news = asyncio.Event()
        self.notify = waker(self._news)
        """Ends a `wait`. A job may call it."""

    @property
    def allowance(self) -> Allowance:
        assert self._allowance is not None
        return self._allowance

    def admit(self, name: str) -> Served:
        if self.repository.knows(name):
            self.name = name
        served = self.repository.find(name)
        if not self.repository.is_ready(name):
            raise self._out_of_service()
        served.allowance.enter(self, served.config, served.tenant._replicas.queue.slots)
        self._allowance = served.allowance
        # Under Ray, the proxy has the connection.
        if connection := self.request.scope.get("state", {}).get("connection"):
            connection.admitted()
        return served

    async def read_body(self, seconds: float) -> None:
        limit, bodies = self.repository.config.max_body_bytes, self.allowance.bodies
        reserved = http.declared_length(self.request, limit)
        bodies.take(self, reserved)
        size = 0
        try:
            async with asyncio.timeout(seconds):
                async for chunk in http.body_chunks(self.request, limit):
                    if not reserved:
                        bodies.take(self, len(chunk))
                    self._keep(chunk)
                    size += len(chunk)
                    if size > _SMALL_BODY_BYTES and size != reserved:
                        await self.allowance.wait_for_turn()
        except TimeoutError:
            message = f"the body did not arrive within {seconds:g} s (the tenant's timeout)"
            raise HTTPException(408, message) from None

    def _keep(self, chunk: bytes) -> None:
        # One growing buffer would be moved again and again, under the GIL. A list of tiny chunks
        # would take far more memory than they count for.
        if self._body and len(self._body[-1]) < _TINY_CHUNK_BYTES:
            self._body[-1] += chunk
        else:
            self._body.append(chunk)

    def take_body(self) -> bytes:
        """For the job, which then holds the only reference. A long join releases the GIL."""
        chunks, self._body = self._body, []
        self.allowance.bodies.close(self)
        return b"".join(chunks)

    # The job

    def start(self, served: Served, function: Body, seconds: float, key: str) -> None:
        """Queue the request's body, to be done within `seconds` of the request's arrival.

        `key` is the setting that `seconds` came from.
        """
        self._time_allowed = f"{seconds:g} s (its {key})"
        try:
            self._job = served.tenant._submit(function, self.arrival + seconds)
        except Unavailable:
            raise self._out_of_service() from None
        self._job.add_done_callback(self.notify)
        self._departure = self._departure or asyncio.create_task(self._await_departure())

    async def _await_departure(self) -> None:
        while (await self.request.receive())["type"] != "http.disconnect":
            pass
        self.stop_job()
        self._news.set()

    def stop_job(self) -> None:
        if self._job:
            self._job.abandon()

    @property
    def busy_since(self) -> float | None:
        return self._job.busy_since if self._job else None

    @property
    def done(self) -> bool:
        return self._job is not None and self._job.done()

    async def wait(self) -> None:
        """Until the job is done or calls `notify`. This raises if the client has left."""
        await self._news.wait()
        self._news.clear()
        self._check_client()

    def _check_client(self) -> None:
        if self._departure and self._departure.done():
            raise HTTPException(http.CLIENT_LEFT, "the client has left")

    def result(self) -> Any:
        """What the finished job returned. Its failure is raised as an HTTP error."""
        assert self._job is not None
        if (error := self._job.exception()) is None:
            return self._job.result()
        failure = self._as_http(error)
        _release_frames(error)
        raise failure

    async def run(self, served: Served, function: Body) -> Any:
        self.start(served, function, served.config.timeout, "timeout")
        await self.wait()
        return self.result()

    def _as_http(self, error: BaseException) -> HTTPException:
        if isinstance(error, HTTPException):
            return error
        if isinstance(error, TimedOut):
            return self.timed_out(f"after {self._time_allowed}, with the request {error.state}")
        if isinstance(error, Unavailable):
            return self._out_of_service()
        if origin_of(error) == "request":
            if isinstance(error, UsageError):
                return HTTPException(400, str(error))
            reason = str(error).partition("\n")[0]
            log.info("tenant %r refused its inputs: %r", self.name, reason)
            return HTTPException(400, f"the model refused its inputs: {reason}")
        log.error("tenant %r failed:\n%s", self.name, explain(error))
        kind = type(error).__name__
        return HTTPException(500, f"tenant {self.name!r} raised {kind}; see the server's log")

    def timed_out(self, when: str) -> HTTPException:
        message = f"tenant {self.name!r} timed out {when}"
        log.warning("%s", message)
        return HTTPException(504, message)

    def _out_of_service(self) -> HTTPException:
        return HTTPException(503, f"tenant {self.name!r} has no interpreter left; load it again")

    # The answer

    def check_output(self, size: int) -> None:
        limit = self.repository.config.max_output_bytes
        if size > limit:
            raise UsageError(f"the answer would be larger than max_output_bytes, {limit}")

    def count_output(self, size: int) -> None:
        self._output_bytes += size
        self.check_output(self._output_bytes)
        self.allowance.answers.take(self, size)

    def collect(self, job: Job, pieces: Iterable[Piece]) -> list[Piece]:
        """For the job: make the pieces of an answer, within its limits and its time."""
        kept = []
        for piece in pieces:
            job.check()
            self.count_output(len(piece))
            kept.append(piece)
        return kept

    async def answer(self, headers: Mapping[str, str], pieces: Sequence[Piece]) -> None:
        length = sum(map(len, pieces))
        await self.begin_answer({**headers, "content-length": str(length)})
        if length <= _SMALL_BODY_BYTES:
            await self.write(b"".join(pieces), last=True)
            return
        for index, part in enumerate(_regroup(pieces)):
            # No turn follows the last part: its client may ask again at once, and need this place.
            if index:
                await self.allowance.wait_for_turn()
            self._check_client()
            await self.write(part)
        await self.write(b"", last=True)

    async def begin_answer(self, headers: Mapping[str, str]) -> None:
        self.answering = True
        raw = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": 200, "headers": raw})

    async def write(self, part: bytes, *, last: bool = False) -> None:
        """This waits while the client has yet to read what came before."""
        await self._send({"type": "http.response.body", "body": part, "more_body": not last})

    def close(self) -> None:
        if self._departure:
            self._departure.cancel()
        self.stop_job()
        if self._allowance:
            self._allowance.leave(self)
        self._job, self._body = None, []
        self.repository.metrics.count_request(
            self.name, self.status, time.monotonic() - self.arrival
        )


def _regroup(pieces: Iterable[Piece]) -> Iterator[bytes]:
    """The same bytes in parts of one size, so that a slow reader's buffer stays small."""
    part = bytearray()
    for piece in pieces:
        rest = memoryview(piece)
        while rest:
            room = _WRITE_BYTES - len(part)
            part += rest[:room]
            rest = rest[room:]
            if len(part) == _WRITE_BYTES:
                yield bytes(part)
                part.clear()
    if part:
        yield bytes(part)


def _release_frames(error: BaseException | None) -> None:
    """Free the bodies and tensors that a traceback holds, which may be part of a cycle."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error.__traceback__ = None
        error = error.__context__


class TenantRoute:
    """The ASGI app for a handler that takes an Exchange. However it ends, its place is freed."""

    def __init__(
        self, repository: Repository, handler: Callable[[Exchange], Awaitable[None]]
    ) -> None:
        self._repository = repository
        self._handler = handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        with contextlib.closing(Exchange(self._repository, request, send)) as exchange:
            try:
                await self._handler(exchange)
                return
            except Exception as error:
                if not isinstance(error, HTTPException | UsageError):
                    log.exception("a request to tenant %r failed in the server", exchange.name)
                response = await http.error_response(request, error)
                exchange.status = response.status_code
                _release_frames(error)
        if not exchange.answering:
            await response(scope, receive, send)
