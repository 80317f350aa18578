"""One HTTP request to a tenant, from admission to the last byte written.

The stages are: admit, read the body, run one or more jobs, send the answer. A job is a request to
the engine, and decodes, computes and encodes on its threads. Everything else is on the event loop.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from pyinterp._engine.request import Body
from pyinterp._engine.request import Request as Job
from pyinterp._errors import QueueFull, TimedOut, Unavailable, UsageError, origin_of
from pyinterp._tenants.explaining import explain
from pyinterp.serve import _http as http
from pyinterp.serve._access import visit_of
from pyinterp.serve._repository import Repository, Served
from pyinterp.serve._threads import release_frames, waker
from pyinterp.serve._transfers import Account

log = logging.getLogger("pyinterp.serve")

type Piece = bytes | memoryview

_WRITE_BYTES = 256 * 1024
_SMALL_BODY_BYTES = 64 * 1024
_TINY_CHUNK_BYTES = 4096


class Exchange:
    # `find` sets these.
    account: Account
    served: Served

    def __init__(self, repository: Repository, request: Request, send: Send) -> None:
        self.repository = repository
        self.request = request
        self.visit = visit_of(request)
        self.arrival = time.monotonic()
        self.name = ""  # the tenant's, once it is found
        self.status = 200
        self.answering = False
        self.output_bytes = 0
        self.jobs: list[Job] = []
        self._send = send
        self._body: list[bytes] = []
        self._time_allowed = ""  # to the jobs, in the words of an error
        self._departure: asyncio.Task[None] | None = None
        self._news = asyncio.Event()
        self.notify = waker(self._news)
        """Ends a `wait`. A job may call it."""

    async def find(self, name: str, body_bytes: int = 0) -> None:
        """`body_bytes` is what a body that has been read holds, also while its tenant loads."""
        self.repository.check_known(self.request, name)
        if name in self.repository.configured:
            self.name = name
        self.account = self.repository.transfers.open(name)
        self.visit.cleanup.callback(self.account.close)
        self.account.take("waiting bodies", body_bytes)
        self.served = await self.repository.acquire(self.request, name)
        self.name = name

    def admit(self, key: str = "timeout", count: int = 1) -> None:
        """Make `count` jobs, which count as one request in the tenant's queue until `close`.

        `key` is the setting that says how long they have from the request's arrival.
        """
        seconds = getattr(self.served.config, key)
        self._time_allowed = f"{seconds:g} s (its {key})"
        try:
            self.jobs = self.served.tenant._admit_group(self.arrival + seconds, count)
        except (QueueFull, Unavailable) as error:
            raise self._as_http(error) from None
        for job in self.jobs:
            job.add_done_callback(self.notify)
        admitted = self.repository.metrics.admitted.labels(self.name)
        self.visit.cleanup.enter_context(admitted.track_inprogress())
        # Under Ray, the proxy has the connection.
        if connection := self.request.scope.get("state", {}).get("connection"):
            connection.admitted()

    async def read_body(self) -> None:
        limit, seconds = self.repository.config.max_body_bytes, self.served.config.timeout
        reserved = http.declared_length(self.request, limit)
        self.account.take("waiting bodies", reserved)
        size = 0
        try:
            async with asyncio.timeout(seconds):
                async for chunk in http.body_chunks(self.request, limit):
                    if not reserved:
                        self.account.take("waiting bodies", len(chunk))
                    self._keep(chunk)
                    size += len(chunk)
                    if size > _SMALL_BODY_BYTES and size != reserved:
                        await self.account.wait_for_turn()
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
        self.account.take("copies", sum(map(len, chunks)))
        body = b"".join(chunks)
        self.account.give_back("waiting bodies")
        return body

    # The jobs

    async def run(self, body: Body, prepare: Callable[[Job], object] | None = None) -> Any:
        """What the only job returns. See Request.start."""
        (job,) = self.jobs
        job.start(body, prepare)
        while not job.done():
            await self.wait()
        self.account.give_back("copies")
        return self.result(job)

    async def wait(self) -> None:
        """Until a job is done or calls `notify`. This raises if the client has left."""
        self._departure = self._departure or asyncio.create_task(self._await_departure())
        await self._news.wait()
        self._news.clear()
        self._check_client()

    async def _await_departure(self) -> None:
        while (await self.request.receive())["type"] != "http.disconnect":
            pass
        self.stop_jobs()
        self._news.set()

    def _check_client(self) -> None:
        if self._departure and self._departure.done():
            raise HTTPException(http.CLIENT_LEFT, "the client has left")

    def stop_jobs(self) -> None:
        for job in self.jobs:
            job.abandon()

    def result(self, job: Job) -> Any:
        """What a finished job returned. Its failure is raised as an HTTP error."""
        self._check_client()
        if (error := job.exception()) is None:
            return job.result()
        failure = self._as_http(error)
        release_frames(error)
        raise failure

    def _as_http(self, error: BaseException) -> HTTPException:
        if isinstance(error, HTTPException):
            return error
        if isinstance(error, TimedOut):
            return self.timed_out(f"after {self._time_allowed}, with the request {error.state}")
        if isinstance(error, QueueFull):
            size = self.served.config.queue_size
            message = f"the queue of tenant {self.name!r} is full (queue_size is {size})"
            return HTTPException(503, message, http.RETRY_SOON)
        if isinstance(error, Unavailable):
            return HTTPException(
                503, f"tenant {self.name!r} has no interpreter left; load it again"
            )
        if isinstance(error, MemoryError):
            log.warning("tenant %r is short of memory: %s", self.name, error)
            return http.as_http(error)
        if origin_of(error) == "request":
            if isinstance(error, UsageError):
                return HTTPException(400, str(error))
            reason = str(error).partition("\n")[0]
            return HTTPException(400, f"the model refused its inputs: {reason}")
        log.error("tenant %r failed:\n%s", self.name, explain(error))
        kind = type(error).__name__
        return HTTPException(500, f"tenant {self.name!r} raised {kind}; see the server's log")

    def timed_out(self, when: str) -> HTTPException:
        message = f"tenant {self.name!r} timed out {when}"
        log.warning("%s", message)
        return HTTPException(504, message)

    # The answer

    def check_output(self, size: int) -> None:
        limit = self.repository.config.max_output_bytes
        if size > limit:
            raise UsageError(f"the answer would be larger than max_output_bytes, {limit}")

    def count_output(self, size: int) -> None:
        self.output_bytes += size
        self.check_output(self.output_bytes)
        self.account.take("unread answers", size)

    def collect(self, job: Job, pieces: Iterable[Piece]) -> list[Piece]:
        """For the job: make the pieces of an answer, within its limits and its time."""
        kept = []
        for piece in pieces:
            job.check()
            self.count_output(len(piece))
            kept.append(piece)
        return kept

    async def answer(self, pieces: Sequence[Piece], headers: Mapping[str, str] = http.JSON) -> None:
        length = sum(map(len, pieces))
        await self.begin_answer({**headers, "content-length": str(length)})
        if length <= _SMALL_BODY_BYTES:
            await self.write(b"".join(pieces), last=True)
            return
        for index, part in enumerate(_regroup(pieces)):
            # No turn follows the last part: its client may ask again at once, and find it counted.
            if index:
                await self.account.wait_for_turn()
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
        self.stop_jobs()
        self.jobs, self._body = [], []
        vars(self).pop("served", None)
        self.visit.status = self.status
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


class TenantRoute:
    """The ASGI app for a handler that takes an Exchange. However it ends, its jobs end too."""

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
                if not isinstance(error, HTTPException | UsageError | MemoryError):
                    log.exception("a request to tenant %r failed in the server", exchange.name)
                response = await http.error_response(request, error)
                exchange.status = response.status_code
                release_frames(error)
        if not exchange.answering:
            await response(scope, receive, send)
