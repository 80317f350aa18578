"""Reading bodies within a limit, and answering in the protocol's forms."""

import asyncio
import json
from collections.abc import Mapping

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from pyinterp._tenants.model import UsageError
from pyinterp.serve._protocol import JSON_LENGTH_HEADER


async def read_body(request: Request, limit: int, seconds: float) -> bytes:
    too_large = HTTPException(413, f"the body is larger than the limit, {limit} bytes")
    if int(request.headers.get("Content-Length", 0)) > limit:
        raise too_large
    if (encoding := request.headers.get("Content-Encoding", "identity")) != "identity":
        raise HTTPException(415, f"Content-Encoding {encoding!r:.40} is not supported")
    chunks, size = [], 0
    try:
        async with asyncio.timeout(seconds):
            async for chunk in request.stream():
                if (size := size + len(chunk)) > limit:
                    raise too_large
                chunks.append(chunk)
    except TimeoutError:
        raise HTTPException(408, f"the body did not arrive within {seconds:g} s") from None
    except ClientDisconnect:
        raise UsageError("the client left before it had sent the body") from None
    return b"".join(chunks)


def json_response(
    content: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(json.dumps(content), status, headers, "application/json")


def infer_response(body: bytes, json_length: int | None) -> Response:
    if json_length is None:
        return Response(body, media_type="application/json")
    headers = {JSON_LENGTH_HEADER: str(json_length)}
    return Response(body, headers=headers, media_type="application/octet-stream")


def status_of(error: Exception) -> int:
    if isinstance(error, HTTPException):
        return error.status_code
    return 400 if isinstance(error, UsageError) else 500


async def error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = error.detail
        if message in ("Not Found", "Method Not Allowed"):  # The router's own.
            message += f": {request.method} {request.scope['path']!r:.200}"
        return json_response({"error": message}, error.status_code, error.headers)
    message = str(error) if isinstance(error, UsageError) else "internal error; see the log"
    return json_response({"error": message}, status_of(error))
