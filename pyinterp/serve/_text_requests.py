"""What the routes for text share: a body that names its tenant, and errors that name a field."""

import contextlib
from collections.abc import Callable, Iterator

from starlette.exceptions import HTTPException

from pyinterp._errors import UsageError
from pyinterp._tenants.requests import NEEDS
from pyinterp.serve._declared import read, wrong
from pyinterp.serve._exchange import Exchange
from pyinterp.serve._http import Refusal
from pyinterp.serve._json import parsed_bytes
from pyinterp.serve._openai_bodies import Body
from pyinterp.text.errors import ArgumentError, ContextError

_NEEDS = NEEDS | {"chat": "a causal language model with a chat template", None: "a tokenizer"}


async def read_body[B: Body](
    exchange: Exchange,
    kind: type[B],
    ability: str | None,
    default_tenant: Callable[[], str | None] | None = None,
) -> B:
    """The request's body, with its tenant found. `ability` is what that must have; None is any."""
    repository = exchange.repository
    fields, length = await repository.pending_bodies.read(exchange.request)
    if default_tenant and fields.get("model") is None:
        fields["model"] = default_tenant()
    if not isinstance(name := fields.get("model"), str):
        read(Body, {"model": name})  # It raises.
    with as_model_not_found(str(name)):
        await exchange.find(str(name), parsed_bytes(repository.config.max_json_bytes, length))
    abilities = exchange.served.tenant._abilities()
    if not abilities or ability not in {*abilities, None}:
        message = (
            f"tenant {name!r} cannot {ability or 'tokenize'}: that takes a folder from "
            f"`pyinterp export` with {_NEEDS[ability]}"
        )
        raise Refusal(400, message, param="model")
    return read(kind, fields)


def admit(exchange: Exchange, body: Body, key: str = "timeout", count: int = 1) -> None:
    try:
        params = exchange.served.tenant.with_params(**body.params)._params
    except UsageError as error:
        raise wrong("params", f"is not valid: {error}") from None
    exchange.admit(key, count)
    for job in exchange.jobs:
        job.params = params


@contextlib.contextmanager
def as_model_not_found(name: str) -> Iterator[None]:
    try:
        yield
    except (HTTPException, UsageError) as error:
        if isinstance(error, HTTPException) and error.status_code != 404:
            raise
        message = f"there is no loaded tenant {name!r:.80}; GET /v1/models lists the names"
        raise Refusal(404, message, param="model", code="model_not_found") from None


@contextlib.contextmanager
def naming_fields(body: Body) -> Iterator[None]:
    """Turn the refusal of a tenant's method into one that names the request's own field."""
    try:
        yield
    except ArgumentError as error:
        code = "context_length_exceeded" if isinstance(error, ContextError) else None
        field = error.parameter and body.name_of(error.parameter)
        raise Refusal(400, str(error), param=field, code=code) from None
