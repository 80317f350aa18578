"""The limits on a connection: on what comes before a request reaches the app, and after it.

uvicorn would wait for ever for headers, or for a client to read, and keep all that it is sent.
"""

import asyncio
import json
import resource
from collections import deque
from typing import Any, NoReturn

import httptools
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from pyinterp.serve._config import Config

MAX_HEADER_BYTES = 64 * 1024
MAX_HEADERS = 128
MAX_PIPELINED = 16
MAX_CHUNKS = 65536

_CHUNK_FRAMING_BYTES = 16
_DISCARD_INTERVAL = 0.001


class Connections:
    """The connections on which no tenant has admitted a request. The others are its to limit."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self._limit = min(config.max_connections, _raise_file_limit() // 2)
        self._oldest_first: dict[Connection, None] = {}
        self._discarding: deque[Connection] = deque()

    def add(self, connection: Connection) -> None:
        self._oldest_first[connection] = None
        # Refusing the newest instead would let silent clients shut out those with requests.
        if len(self._oldest_first) > self._limit:
            next(iter(self._oldest_first)).drop()

    def remove(self, connection: Connection) -> None:
        self._oldest_first.pop(connection, None)

    def pace_discarding(self, connection: Connection) -> None:
        """Read the bodies of refused requests slowly, and one at a time.

        Most clients send all of a body before they look for an answer, so closing would hide the
        refusal from them. Reading at full speed would spend the event loop on them.
        """
        connection.flow.pause_reading()
        self._discarding.append(connection)
        if len(self._discarding) == 1:
            connection.loop.call_later(_DISCARD_INTERVAL, self._discard_next)

    def _discard_next(self) -> None:
        connection = self._discarding.popleft()
        connection.flow.resume_reading()
        if self._discarding:
            connection.loop.call_later(_DISCARD_INTERVAL, self._discard_next)


def _raise_file_limit() -> int:
    """The usual soft limit, 1024, is less than a few tenants' queues."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft = max(soft, min(hard, 65536))
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return soft


class Connection(HttpToolsProtocol):
    """The app finds it in a request's state, under "connection"."""

    def __init__(self, connections: Connections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.app_state = self.app_state | {"connection": self}
        self._all = connections
        self._unanswered: deque[RequestResponseCycle] = deque()
        self._fault: tuple[int, str] | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        self._send_timer: asyncio.TimerHandle | None = None
        self._send_seconds_left = connections.config.send_timeout
        self._in_body = False
        self._header_bytes = 0
        self._framing_bytes = 0  # what has come of this request that is not its body
        self._chunks = 0

    def admitted(self) -> None:
        """Until its answer is complete, this connection counts against a tenant."""
        self._all.remove(self)

    def drop(self) -> None:
        self._all.remove(self)
        self.transport.abort()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # An answer is then complete only once the system has all of it.
        transport.set_write_buffer_limits(0)
        self._await_request()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._all.remove(self)
        _cancel(self._idle_timer)
        _cancel(self._send_timer)
        for cycle in self._unanswered:  # uvicorn tells only the last of pipelined requests.
            cycle.disconnected = True
            cycle.message_event.set()
        # Both refer back to this object, and would keep its buffers until a garbage collection.
        self._unanswered.clear()
        self.app_state = {}
        if self.cycle is not None:
            self.cycle.body = bytearray()

    def _await_request(self) -> None:
        self._all.remove(self)
        self._all.add(self)
        _cancel(self._idle_timer)
        self._idle_timer = self.loop.call_later(self._all.config.header_timeout, self.drop)

    # Reading

    def data_received(self, data: bytes) -> None:
        self._framing_bytes += len(data)
        self._unset_keepalive_if_required()
        try:
            self._parse(data)
        except httptools.HttpParserError:
            self._refuse(*(self._fault or (400, "the request is not valid HTTP/1.1")))
        if self.transport.is_closing():
            return
        # The parser keeps an unfinished header to itself, so no callback would see it grow.
        if self._framing_bytes > MAX_HEADER_BYTES:
            self._refuse(431, f"the headers are larger than the limit, {MAX_HEADER_BYTES} bytes")
        elif self._in_body and not self._unanswered:
            self._all.pace_discarding(self)

    def _parse(self, data: bytes) -> None:
        """Decline each offer to upgrade, by reading the request again without it.

        The parser would take the body of such a request for the start of the other protocol.
        """
        while True:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                version = self.parser.get_http_version().encode()
                lines = [b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)]
                lines += [b": ".join(header) for header in self.headers if header[0] != b"upgrade"]
                data = b"\r\n".join([*lines, b"", data[upgrade.args[0] :]])
                self._header_bytes = 0
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn

    def on_url(self, url: bytes) -> None:
        self._count_header_bytes(len(url))
        super().on_url(url)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._count_header_bytes(len(name) + len(value))
        if len(self.headers) == MAX_HEADERS:
            self._stop_parsing(431, f"there are more than {MAX_HEADERS} headers")
        super().on_header(name, value)

    def _count_header_bytes(self, count: int) -> None:
        self._header_bytes += count
        if self._header_bytes > MAX_HEADER_BYTES:
            message = f"the headers are larger than the limit, {MAX_HEADER_BYTES} bytes"
            self._stop_parsing(431, message)

    def on_headers_complete(self) -> None:
        if len(self._unanswered) == MAX_PIPELINED:
            self._stop_parsing(400, f"more than {MAX_PIPELINED} requests are pipelined")
        if self.parser.get_method() == b"CONNECT":
            self._stop_parsing(405, "this server is no proxy")
        if self.parser.should_upgrade():
            return
        super().on_headers_complete()
        _cancel(self._idle_timer)
        self._unanswered.append(self.cycle)
        self._in_body = True

    def on_chunk_header(self) -> None:
        self._chunks += 1
        self._framing_bytes -= _CHUNK_FRAMING_BYTES
        if self._chunks > MAX_CHUNKS:
            self._stop_parsing(400, f"the body has more than {MAX_CHUNKS} chunks")

    def on_body(self, body: bytes) -> None:
        self._framing_bytes -= len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        super().on_message_complete()
        self._in_body = False
        self._header_bytes = self._framing_bytes = self._chunks = 0

    def _stop_parsing(self, status: int, message: str) -> NoReturn:
        """The parser turns any exception of a callback into an HttpParserError."""
        self._fault = status, message
        raise ValueError(message)

    def _refuse(self, status: int, message: str) -> None:
        earlier_answer_is_due = any(cycle is not self.cycle for cycle in self._unanswered)
        if earlier_answer_is_due or (self._in_body and self.cycle.response_started):
            self.drop()  # The client would take this refusal for another answer, or part of one.
            return
        body = json.dumps({"error": message}).encode()
        head = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n"
        self.transport.write(STATUS_LINE[status] + head % len(body) + body)
        self.transport.close()
        self._await_request()

    # Writing

    def pause_writing(self) -> None:
        super().pause_writing()
        self._send_timer = self.loop.call_later(self._send_seconds_left, self.drop)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._send_timer:
            # The waits of one answer add up, so that reading a little at a time gains nothing.
            self._send_seconds_left = self._send_timer.when() - self.loop.time()
            self._send_timer.cancel()

    def on_response_complete(self) -> None:
        if self._unanswered:
            self._unanswered.popleft().body = bytearray()
            self._send_seconds_left = self._all.config.send_timeout
            self._await_request()
            if self._unanswered:
                _cancel(self._idle_timer)
        super().on_response_complete()


def _cancel(timer: asyncio.TimerHandle | None) -> None:
    if timer:
        timer.cancel()
