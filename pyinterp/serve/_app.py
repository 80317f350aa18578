"""The ASGI app: the protocol's endpoints over a Repository."""

import asyncio
import contextlib
import hmac
from collections.abc import AsyncIterator, Callable
from typing import Any

import prometheus_client
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

import pyinterp
from pyinterp._tenants.model import UsageError
from pyinterp.serve import _protocol as protocol
from pyinterp.serve._http import error_response, infer_response, json_response, read_body, status_of
from pyinterp.serve._repository import Repository

_INLINE_BYTES = 64 * 1024  # Converting more than this to or from JSON would hold up the loop.


def create_app(repository: Repository, token: str | None, why_no_token: str) -> Starlette:
    """With no `token`, load and unload are off, and `why_no_token` tells the client why."""
    inference, control = _Inference(repository), _Control(repository, token, why_no_token)
    # A name is matched as a path, so that one with a slash gets an error that says so.
    routes = [
        Route("/v2", inference.server_metadata),
        Route("/v2/health/live", inference.live),
        Route("/v2/health/ready", inference.ready),
        Route("/v2/models/{name:path}/infer", inference.infer, methods=["POST"]),
        Route("/v2/models/{name:path}/ready", inference.tenant_ready),
        Route("/v2/models/{name:path}/overrides", inference.overrides),
        Route("/v2/models/{name:path}", inference.metadata),
        Route("/v2/repository/index", control.index, methods=["POST"]),
        Route("/v2/repository/models/{name:path}/load", control.load, methods=["POST"]),
        Route("/v2/repository/models/{name:path}/unload", control.unload, methods=["POST"]),
        Route("/metrics", inference.metrics),
    ]

    @contextlib.asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        async with repository:
            yield

    handlers = dict.fromkeys([HTTPException, UsageError, Exception], error_response)
    return Starlette(routes=routes, exception_handlers=handlers, lifespan=lifespan)


class _Inference:
    def __init__(self, repository: Repository) -> None:
        self.repository = repository

    async def server_metadata(self, request: Request) -> Response:
        extensions = ["binary_tensor_data", "model_repository"]
        return json_response(
            {"name": "pyinterp", "version": pyinterp.__version__, "extensions": extensions}
        )

    async def live(self, request: Request) -> Response:
        return json_response({"live": True})

    async def ready(self, request: Request) -> Response:
        ready = all(map(self.repository.is_ready, self.repository.loaded))
        return json_response({"live": True, "ready": ready}, 200 if ready else 400)

    async def tenant_ready(self, request: Request) -> Response:
        name = request.path_params["name"]
        self.repository.check_known(name)
        ready = self.repository.is_ready(name)
        return json_response({"name": name, "ready": ready}, 200 if ready else 400)

    async def metadata(self, request: Request) -> Response:
        name = request.path_params["name"]
        tenant, _, action = name.partition("/")
        if self.repository.knows(tenant) and "/" in name and not action.startswith("versions/"):
            # This route also catches every unknown path under a tenant.
            if action == "infer":
                raise HTTPException(405, headers={"Allow": "POST"})
            raise HTTPException(404)
        model = self.repository.find(name).model
        return json_response(
            {
                "name": name,
                "platform": "pyinterp_python" if model.source else "pyinterp_pt2",
                "inputs": protocol.describe(model.inputs),
                "outputs": protocol.describe(model.outputs),
            }
        )

    async def overrides(self, request: Request) -> Response:
        pool = self.repository.find(request.path_params["name"])
        rows = [
            {"op": op, "key": key, "site": site, "calls": calls, "fallthrough": fallthrough}
            for (op, key, site, fallthrough), calls in pool.calls.items()
        ]
        return json_response({"name": pool.config.name, "overrides": rows})

    async def metrics(self, request: Request) -> Response:
        text = prometheus_client.generate_latest(self.repository.metrics.registry)
        return Response(text, media_type="text/plain; version=0.0.4")

    async def infer(self, request: Request) -> Response:
        name, clock = request.path_params["name"], asyncio.get_running_loop().time
        arrival, label = clock(), name if self.repository.knows(name) else ""
        try:
            response = await self._infer(request, name, arrival)
        except Exception as error:
            self.repository.metrics.count_request(label, status_of(error), clock() - arrival)
            raise
        self.repository.metrics.count_request(label, 200, clock() - arrival)
        return response

    async def _infer(self, request: Request, name: str, arrival: float) -> Response:
        pool = self.repository.find(name)
        pool.check_room()
        body = await read_body(request, self.repository.config.max_body_bytes, pool.config.timeout)
        json_length = request.headers.get(protocol.JSON_LENGTH_HEADER)
        query = await _convert(len(body), lambda: protocol.decode_request(body, json_length))

        # The tenant may have been replaced meanwhile. Nothing waits between here and admission.
        pool = self.repository.find(name)
        pool.model.check(query.inputs)
        if pool.model.outputs:
            query.check_outputs(pool.model.outputs)
        outputs = await pool.infer(query.inputs, arrival + pool.config.timeout)

        size = sum(tensor.numel() * tensor.dtype.itemsize for tensor in outputs.values())
        encoded = await _convert(size, lambda: protocol.encode_response(name, query, outputs))
        return infer_response(*encoded)


async def _convert[T](size: int, convert: Callable[[], T]) -> T:
    return convert() if size <= _INLINE_BYTES else await asyncio.to_thread(convert)


class _Control:
    def __init__(self, repository: Repository, token: str | None, why_no_token: str) -> None:
        self.repository, self.token, self.why_no_token = repository, token, why_no_token

    async def index(self, request: Request) -> Response:
        only_ready = protocol.get(await self._document(request), "ready", bool, False)
        rows = self.repository.index()
        return json_response([row for row in rows if row["state"] == "READY" or not only_ready])

    async def load(self, request: Request) -> Response:
        self._authorise(request)
        if parameters := protocol.get(await self._document(request), "parameters", dict, {}):
            raise UsageError(
                f"load takes no parameters, and got {next(iter(parameters))!r:.80}: code and "
                "settings come only from the files that the server was configured with"
            )
        await self.repository.load(request.path_params["name"])
        return Response()

    async def unload(self, request: Request) -> Response:
        self._authorise(request)
        await self._document(request)
        await self.repository.unload(request.path_params["name"])
        return Response()

    async def _document(self, request: Request) -> dict[str, Any]:
        body = await read_body(request, self.repository.config.max_body_bytes, seconds=30)
        return protocol.parse_object(body) if body else {}

    def _authorise(self, request: Request) -> None:
        if not self.token:
            raise HTTPException(403, f"load and unload are off: {self.why_no_token}")
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        matches = hmac.compare_digest(given.strip().encode("latin-1"), self.token.encode())
        if scheme.lower() != "bearer" or not matches:
            message = "load and unload need the server's token, as 'Authorization: Bearer TOKEN'"
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
