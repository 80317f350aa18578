"""On Ray, sends each request to a replica that already has its tenant.

Serve routes by a model id that a client would have to put in a header. Stock clients name the
tenant in the URL or the body, so a router reads it there, and passes the request on with that id.
"""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import ASGIApp, Message, Scope

from pyinterp._tenants.tenant import is_name
from pyinterp.serve._access import Access
from pyinterp.serve._config import Config
from pyinterp.serve._http import body_chunks, error_response, route_path

_IN_PATH = re.compile(r"/v[12]/models/(.*?)(?:/(?:infer|ready|config|overrides))?")
_SCOPE_KEYS = "type http_version method scheme path root_path query_string headers client server"


class _Named(msgspec.Struct):
    model: str


class Router:
    def __init__(self, config: Config, replicas: Any) -> None:
        self._access = Access(config)
        self._limit = config.max_body_bytes
        self._replicas = replicas.options(stream=True)

    async def __call__(self, request: Request) -> Response:
        try:
            self._access.caller(request)  # Hold no body for a caller that a replica would refuse.
            body = b"".join([chunk async for chunk in body_chunks(request, self._limit)])
        except HTTPException as error:
            return await error_response(request, error)
        scope = {key: request.scope[key] for key in _SCOPE_KEYS.split() if key in request.scope}
        replicas = self._replicas.options(multiplexed_model_id=_tenant_of(request, body))
        messages = replicas.answer.remote(scope, body)
        start = await anext(messages)
        parts = (message["body"] async for message in messages)
        headers = {name.decode(): value.decode() for name, value in start["headers"]}
        return StreamingResponse(parts, start["status"], headers)


def _tenant_of(request: Request, body: bytes) -> str:
    """It chooses only the replica, and any replica can answer, so it may be empty."""
    name = ""
    if in_path := _IN_PATH.fullmatch(route_path(request)):
        name = in_path[1]
    else:
        with contextlib.suppress(ValueError, RecursionError, msgspec.DecodeError):
            name = msgspec.json.decode(body, type=_Named).model
    return name if is_name(name) else ""


async def answer(
    app: ASGIApp, scope: Scope, body: bytes, on_success: Callable[[], Awaitable[None]]
) -> AsyncIterator[Message]:
    """The messages that the app sends. Leaving early looks to it like a client that left."""
    incoming, outgoing = asyncio.Queue[Message](), asyncio.Queue[Message](maxsize=1)
    incoming.put_nowait({"type": "http.request", "body": body})
    task = asyncio.ensure_future(app(scope, incoming.get, outgoing.put))
    task.add_done_callback(lambda _: outgoing.shutdown())
    try:
        with contextlib.suppress(asyncio.QueueShutDown):
            while message := await outgoing.get():
                if message.get("status") == 200:
                    await on_success()
                yield message
        await task
    finally:
        task.cancel()
