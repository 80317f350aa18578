"""The ASGI app: the routes of both protocols over one Repository."""

import contextlib
from collections.abc import AsyncIterator

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from pyinterp._errors import UsageError
from pyinterp.serve import _openai, _v2
from pyinterp.serve._http import error_response
from pyinterp.serve._pending_bodies import PendingBodies
from pyinterp.serve._repository import Repository


def create_app(repository: Repository, token: str | None, why_no_token: str) -> Starlette:
    """With no `token`, load and unload are off, and `why_no_token` tells the client why."""

    async def metrics(request: Request) -> Response:
        return Response(repository.report(), media_type="text/plain; version=0.0.4")

    @contextlib.asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        async with repository:
            yield

    pending = PendingBodies(repository.config, repository.knows)
    routes = [
        *_v2.routes(repository, pending, token, why_no_token),
        *_openai.routes(repository, pending),
        Route("/metrics", metrics),
    ]
    handlers = dict.fromkeys([HTTPException, UsageError, Exception], error_response)
    app = Starlette(routes=routes, exception_handlers=handlers, lifespan=lifespan)
    app.state.repository = repository
    return app
