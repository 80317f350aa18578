"""The routes of the Open Inference Protocol, with Triton's extensions."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

import pyinterp
from pyinterp._engine.request import Request as Job
from pyinterp._engine.request import Work
from pyinterp._errors import UsageError
from pyinterp._tenants import forward
from pyinterp._tenants.model import Model, TensorSpec
from pyinterp.serve import _v2_bodies as bodies
from pyinterp.serve._access import unauthorised, visit_of
from pyinterp.serve._declared import Fields, read
from pyinterp.serve._exchange import Exchange, Piece, TenantRoute
from pyinterp.serve._http import content_encoding, expand, json_response
from pyinterp.serve._repository import Repository

# The outputs made contiguous, and those again as float32 if they are bfloat16.
_ENCODING_COPIES = 3


def routes(repository: Repository, why_no_admin: str | None) -> list[Route]:
    status, control = _Status(repository), _Control(repository, why_no_admin)
    return [
        Route("/v2/models/{name:path}/infer", TenantRoute(repository, _infer), methods=["POST"]),
        Route("/v2", status.server_metadata),
        Route("/v2/health/live", status.live),
        Route("/v2/health/ready", status.ready),
        Route("/v2/models/{name:path}/ready", status.tenant_ready),
        Route("/v2/models/{name:path}/config", status.config),
        Route("/v2/models/{name:path}/overrides", status.overrides),
        Route("/v2/models/{name:path}", status.metadata),
        Route("/v2/repository/index", control.index, methods=["POST"]),
        Route("/v2/repository/models/{name:path}/load", control.load, methods=["POST"]),
        Route("/v2/repository/models/{name:path}/unload", control.unload, methods=["POST"]),
    ]


async def _infer(exchange: Exchange) -> None:
    request, limits = exchange.request, exchange.repository.config
    await exchange.find(request.path_params["name"])
    exchange.admit()
    encoding = content_encoding(request)
    json_length = request.headers.get(bodies.JSON_LENGTH_HEADER)
    await exchange.read_body()
    tenant, model = exchange.served.tenant, exchange.served.model
    reserve = partial(exchange.account.take, "copies")
    decoded: list[bodies.InferRequest] = []

    def decode(job: Job) -> None:
        reserve(2 * limits.max_body_bytes if encoding else 0)
        body = expand(exchange.take_body(), encoding, limits.max_body_bytes)
        query = bodies.decode_request(
            body, json_length, model.inputs, limits.max_json_bytes, reserve
        )
        if query.parameters:
            job.params = tenant.with_params(**query.params(tenant.request_params))._params
        decoded.append(query)

    def work(job: Job) -> Work[tuple[list[Piece], list[Piece]]]:
        query = decoded.pop()
        outputs = yield from forward.run(job, model._signature.arguments(query.inputs))
        response = bodies.InferResponse(exchange.name, query, outputs)
        exchange.check_output(response.tensor_bytes)
        reserve(_ENCODING_COPIES * response.tensor_bytes)
        text = exchange.collect(job, response.json_pieces())
        return text, exchange.collect(job, response.binary_pieces())

    text, binary = await exchange.run(work, decode)
    headers = {"content-type": "application/octet-stream" if binary else "application/json"}
    if binary:
        headers[bodies.JSON_LENGTH_HEADER] = str(sum(map(len, text)))
    await exchange.answer(text + binary, headers)


def _platform(model: Model) -> str:
    return "pyinterp_python" if model.program is None else "pyinterp_pt2"


def _config_of(specs: Mapping[str, TensorSpec]) -> list[dict[str, object]]:
    return [
        {"name": row["name"], "data_type": f"TYPE_{row['datatype']}", "dims": row["shape"]}
        for row in bodies.describe(specs)
    ]


class _Status:
    def __init__(self, repository: Repository) -> None:
        self.repository = repository

    async def server_metadata(self, request: Request) -> Response:
        extensions = ["binary_tensor_data", "model_configuration", "model_repository"]
        return json_response(
            {"name": "pyinterp", "version": pyinterp.__version__, "extensions": extensions}
        )

    async def live(self, request: Request) -> Response:
        return json_response({"live": True})

    async def ready(self, request: Request) -> Response:
        ready = not self.repository.out_of_service()
        return json_response({"live": True, "ready": ready}, 200 if ready else 400)

    async def tenant_ready(self, request: Request) -> Response:
        name = request.path_params["name"]
        self.repository.check_known(request, name)
        ready = self.repository.is_ready(name)
        return json_response({"name": name, "ready": ready}, 200 if ready else 400)

    async def metadata(self, request: Request) -> Response:
        name = request.path_params["name"]
        tenant, _, action = name.rpartition("/")
        may_use, knows = visit_of(request).caller.may_use, self.repository.knows
        if may_use(tenant) and knows(tenant) and not knows(name):
            # This route also catches every unknown path under a tenant.
            if action == "infer":
                raise HTTPException(405, headers={"Allow": "POST"})
            raise HTTPException(404)
        served = await self.repository.acquire(request, name)
        model = served.model
        return json_response(
            {
                "name": name,
                "platform": _platform(model),
                "inputs": bodies.describe(model.inputs),
                "outputs": bodies.describe(served.tenant._outputs),
            }
        )

    async def config(self, request: Request) -> Response:
        """Triton's ModelConfig. With a max_batch_size of 0, `dims` is a tensor's whole shape."""
        served = await self.repository.acquire(request, request.path_params["name"])
        model = served.model
        inputs = [
            row
            | {"format": "FORMAT_NONE", "optional": row["name"] not in model._signature._required}
            for row in _config_of(model.inputs)
        ]
        return json_response(
            {
                "name": served.config.name,
                "platform": _platform(model),
                "backend": "pyinterp",
                "max_batch_size": 0,
                "input": inputs,
                "output": _config_of(served.tenant._outputs),
                "instance_group": [{"kind": "KIND_CPU", "count": served.config.replicas}],
            }
        )

    async def overrides(self, request: Request) -> Response:
        served = await self.repository.acquire(request, request.path_params["name"])
        rows = [row._asdict() for row in served.tenant.registrations()]
        if not visit_of(request).caller.is_admin:
            rows = [row | {"site": os.path.basename(row["site"])} for row in rows]
        return json_response({"name": served.config.name, "overrides": rows})


class _Index(Fields, forbid_unknown_fields=False):
    ready: bool = False


class _Change(Fields, forbid_unknown_fields=False):
    parameters: dict[str, Any] | None = None


class _Control:
    def __init__(self, repository: Repository, why_no_admin: str | None) -> None:
        self.repository = repository
        self.why_no_admin = why_no_admin

    async def index(self, request: Request) -> Response:
        only_ready = (await self._read(_Index, request)).ready
        rows = await self.repository.index(request)
        return json_response([row for row in rows if row["state"] == "READY" or not only_ready])

    async def load(self, request: Request) -> Response:
        self._authorise(request)
        if parameters := (await self._read(_Change, request)).parameters:
            raise UsageError(
                f"load takes no parameters, and got {next(iter(parameters))!r:.80}: code and "
                "settings come only from the files that the server was configured with"
            )
        await self.repository.load(request, request.path_params["name"])
        return Response()

    async def unload(self, request: Request) -> Response:
        self._authorise(request)
        await self._read(_Change, request)
        await self.repository.unload(request, request.path_params["name"])
        return Response()

    async def _read[F: Fields](self, kind: type[F], request: Request) -> F:
        fields, _ = await self.repository.pending_bodies.read(request)
        return read(kind, fields)

    def _authorise(self, request: Request) -> None:
        if self.why_no_admin:
            raise HTTPException(403, f"load and unload are off: {self.why_no_admin}")
        if not visit_of(request).caller.is_admin:
            raise unauthorised(
                "load and unload need the server's token, as 'Authorization: Bearer TOKEN'"
            )
