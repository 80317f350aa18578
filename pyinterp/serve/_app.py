"""The ASGI app: the routes of both protocols over one Repository."""

import contextlib
from collections.abc import AsyncIterator

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from pyinterp._errors import UsageError
from pyinterp.serve import _encoders, _openai, _page, _v2
from pyinterp.serve._access import Access, Gate, visit_of
from pyinterp.serve._http import error_response, json_response
from pyinterp.serve._repository import Repository


def create_app(repository: Repository, access: Access, why_no_admin: str) -> Starlette:
    """With no admin token, load and unload are off, and `why_no_admin` tells the client why."""

    async def health(request: Request) -> Response:
        return json_response({"status": "ok"})

    async def metrics(request: Request) -> Response:
        if "*" not in visit_of(request).caller.patterns:
            raise HTTPException(403, "the metrics need a key for all tenants")
        return Response(repository.report(), media_type="text/plain; version=0.0.4")

    @contextlib.asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        async with repository:
            yield

    routes = [
        *_v2.routes(repository, None if access.has_admin else why_no_admin),
        *_openai.routes(repository),
        *_encoders.routes(repository),
        *_page.routes(),
        Route("/health", health),
        Route("/metrics", metrics),
    ]
    middleware = [Middleware(Gate, access)]
    if origins := repository.config.allowed_origins:
        # Outermost, since a browser's preflight request has no key.
        cors = Middleware(CORSMiddleware, origins, ["GET", "POST"], allow_headers=["*"])
        middleware.insert(0, cors)
    handlers = dict.fromkeys([HTTPException, UsageError, Exception], error_response)
    app = Starlette(
        routes=routes, middleware=middleware, exception_handlers=handlers, lifespan=lifespan
    )
    app.state.repository = repository
    return app
