"""Bodies and errors, as all routes have them."""

import json
import logging
import zlib
from collections.abc import AsyncIterator, Mapping

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from pyinterp._errors import UsageError

log = logging.getLogger("pyinterp.serve")

JSON = {"content-type": "application/json"}
RETRY_SOON = {"Retry-After": "1"}
CLIENT_LEFT = 499  # Nobody receives it, but it has a series in the metrics.
BODY_KEY = "max_body_bytes"  # A `key` is the setting that a `limit` came from, for errors.

_OPENAI_PATHS = ("/v1/", "/v2/rerank", "/classify", "/tokenize", "/detokenize")
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_MAX_GZIP_MEMBERS = 64


class Refusal(HTTPException):
    """An error with the fields that OpenAI's form has beyond the message."""

    def __init__(
        self, status: int, message: str, *, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(status, message)
        self.param = param
        self.code = code


def declared_length(request: Request, limit: int, key: str = BODY_KEY) -> int:
    """The body's length if the headers give it, and otherwise 0."""
    length = int(request.headers.get("Content-Length", 0))
    if length > limit:
        raise _too_large(limit, key)
    return length


def content_encoding(request: Request) -> str | None:
    encoding = request.headers.get("Content-Encoding", "identity").lower()
    if encoding == "identity":
        return None
    if encoding not in _WINDOW_BITS:
        message = f"Content-Encoding {encoding!r:.40} is not supported; use gzip or deflate"
        raise HTTPException(415, message)
    return encoding


async def body_chunks(request: Request, limit: int, key: str = BODY_KEY) -> AsyncIterator[bytes]:
    size = 0
    try:
        async for chunk in request.stream():
            size += len(chunk)
            if size > limit:
                raise _too_large(limit, key)
            if chunk:
                yield chunk
    except ClientDisconnect:
        raise HTTPException(CLIENT_LEFT, "the client left before it had sent the body") from None


def expand(
    body: bytes | bytearray, encoding: str | None, limit: int, key: str = BODY_KEY
) -> bytes | bytearray:
    """Undo a body's compression, which zlib does without the GIL."""
    if encoding is None:
        return body
    members: list[bytes] = []
    room = limit
    while body or not members:
        if len(members) == _MAX_GZIP_MEMBERS:
            raise UsageError(f"the body has more than {_MAX_GZIP_MEMBERS} compressed members")
        decompressor = zlib.decompressobj(_WINDOW_BITS[encoding])
        try:
            members.append(decompressor.decompress(body, room + 1))
        except zlib.error as error:
            raise UsageError(f"the body is not valid {encoding} data: {error}") from None
        room -= len(members[-1])
        if room < 0:
            raise HTTPException(413, f"the body expands to more than {key}, {limit}")
        if not decompressor.eof:
            raise UsageError(f"the body's {encoding} data is cut short")
        body = decompressor.unused_data
    return b"".join(members)


def _too_large(limit: int, key: str) -> HTTPException:
    return HTTPException(413, f"the body is larger than {key}, {limit}")


def json_response(
    content: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(json.dumps(content), status, headers, "application/json")


def as_http(error: Exception) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, UsageError) and error.origin == "request":  # Others may have paths.
        return HTTPException(400, str(error))
    if isinstance(error, MemoryError):
        return HTTPException(503, "the server is short of memory; try again", RETRY_SOON)
    return HTTPException(500, "internal error; see the log")


def openai_error(error: HTTPException) -> dict[str, object]:
    kind = "invalid_request_error" if error.status_code < 500 else "server_error"
    param, code = (error.param, error.code) if isinstance(error, Refusal) else (None, None)
    return {"error": {"message": error.detail, "type": kind, "param": param, "code": code}}


def route_path(request: Request) -> str:
    path: str = request.scope["path"]
    return path.removeprefix(request.scope.get("root_path", ""))


async def error_response(request: Request, raised: Exception) -> Response:
    """The error in the form of the protocol that the request's path belongs to."""
    error, path = as_http(raised), request.scope["path"]
    if isinstance(raised, UsageError) and error.status_code == 500:
        log.error("%s", raised)
    if error.detail in ("Not Found", "Method Not Allowed"):  # The router's own.
        error.detail += f": {request.method} {path!r:.200}"
    is_openai = route_path(request).startswith(_OPENAI_PATHS)
    content = openai_error(error) if is_openai else {"error": error.detail}
    return json_response(content, error.status_code, error.headers)
