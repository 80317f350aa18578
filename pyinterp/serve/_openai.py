"""The routes of OpenAI's API that list tenants and generate text."""

import asyncio
from collections.abc import Callable
from functools import partial

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from pyinterp._errors import SetupError
from pyinterp.serve._exchange import Exchange, TenantRoute
from pyinterp.serve._generation import Generation
from pyinterp.serve._http import JSON, openai_error
from pyinterp.serve._json import encode
from pyinterp.serve._openai_answers import ChatForm, CompletionForm, Delta, Json, by_choice, joined
from pyinterp.serve._openai_bodies import Chat, Completion, Generating, StreamOptions
from pyinterp.serve._repository import Repository
from pyinterp.serve._text_requests import as_model_not_found, read_body

_EVENTS = {"content-type": "text/event-stream; charset=utf-8", "cache-control": "no-cache"}
_LOOP_TOKENS = 128  # More than this many deltas or scored tokens are spelled on a thread.


def routes(repository: Repository) -> list[Route]:
    async def models(request: Request) -> Response:
        rows = [_describe(repository, name) for name in await repository.names(request)]
        listed = [row for row in rows if row["abilities"]]
        return Response(encode({"object": "list", "data": listed}), headers=JSON)

    async def model(request: Request) -> Response:
        name = request.path_params["name"]
        with as_model_not_found(name):
            await repository.acquire(request, name)
        return Response(encode(_describe(repository, name)), headers=JSON)

    chat = partial(_generate, Chat, "chat", ChatForm)
    completions = partial(_generate, Completion, "generate", CompletionForm)
    return [
        Route("/v1/chat/completions", TenantRoute(repository, chat), methods=["POST"]),
        Route("/v1/completions", TenantRoute(repository, completions), methods=["POST"]),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", model),
    ]


def _describe(repository: Repository, name: str) -> Json:
    """A tenant of the folder that is not loaded has its model's abilities, and no params yet."""
    row: Json = {"id": name, "object": "model", "created": 0, "owned_by": "pyinterp"}
    if served := repository.loaded.get(name):
        text = served.tenant._text
        row |= {"created": served.loaded_at, "request_params": served.tenant.request_params}
    else:
        text = model._text if (model := repository.model_of(name)) else None
    try:
        return row | {"abilities": sorted(text.abilities) if text else []}
    except SetupError:  # Its own requests fail with this, and the list of the others must not.
        return row | {"abilities": []}


async def _generate(
    kind: type[Generating], ability: str, form_kind: type[CompletionForm], exchange: Exchange
) -> None:
    body = await read_body(exchange, kind, ability)
    generation = Generation(exchange, body)
    form = form_kind(exchange.name, exchange.served.tenant._text_model("generate"))
    if body.stream:
        await _stream(exchange, generation, form, body.stream_options)
        return
    deltas = [delta async for batch in generation.batches() for delta in batch]

    def spell() -> bytes:
        choices = [form.whole(parts) for parts in by_choice(deltas)]
        return encode(
            form.head | {"object": form.whole_object, "choices": choices, "usage": generation.usage}
        )

    await exchange.answer([await _spelled(deltas, spell)])


async def _stream(
    exchange: Exchange, generation: Generation, form: CompletionForm, options: StreamOptions
) -> None:
    head = form.head | {"object": form.chunk_object}

    def spell(batch: list[Delta]) -> bytes:
        usage = generation.usage if options.continuous_usage_stats else None
        rest = {"usage": usage} if options.include_usage else {}
        # A slow reader gets several tokens in a chunk, unless each has values of its own.
        if not any(delta.tokens or delta.outputs for delta in batch):
            batch = list(map(joined, by_choice(batch)))
        choices = [] if exchange.answering else form.openings(len(exchange.jobs))
        choices += (choice for delta in batch for choice in form.chunks(delta))
        return b"".join(_event(head | {"choices": [choice]} | rest) for choice in choices)

    try:
        async for batch in generation.batches():
            events = await _spelled(batch, partial(spell, batch))
            # The status waits for the first text, so that a refusal is a plain HTTP error.
            if not exchange.answering:
                await exchange.begin_answer(_EVENTS)
            await exchange.write(events)
    except HTTPException as error:
        if not exchange.answering:
            raise
        exchange.status = error.status_code
        exchange.stop_jobs()
        await exchange.write(_event(openai_error(error)), last=True)
        return
    usage = (
        _event(head | {"choices": [], "usage": generation.usage}) if options.include_usage else b""
    )
    await exchange.write(usage + b"data: [DONE]\n\n", last=True)


async def _spelled(deltas: list[Delta], spell: Callable[[], bytes]) -> bytes:
    """Other tenants' bytes go on moving while a large answer is put into JSON."""
    if sum(1 + len(delta.tokens) + 16 * len(delta.outputs) for delta in deltas) > _LOOP_TOKENS:
        return await asyncio.to_thread(spell)
    return spell()


def _event(content: Json) -> bytes:
    return b"data: %s\n\n" % encode(content)
