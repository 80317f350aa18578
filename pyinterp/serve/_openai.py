"""The routes of OpenAI's API, with a tenant as the model."""

import base64
import itertools
import secrets
import time
from collections.abc import Callable, Iterator, Mapping

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

import pyinterp
from pyinterp import Tensor
from pyinterp._engine.request import Request as Job
from pyinterp._engine.request import Work
from pyinterp._errors import UsageError
from pyinterp._tenants.embedding import encode
from pyinterp._tensor.arrays import to_numpy
from pyinterp.serve import _openai_bodies as bodies
from pyinterp.serve._exchange import Exchange, Piece, TenantRoute
from pyinterp.serve._generation import Delta, Generation, naming_parameters
from pyinterp.serve._http import Refusal, json_response, openai_error
from pyinterp.serve._json import dumps, opening, parsed_bytes, write_values
from pyinterp.serve._pending_bodies import PendingBodies
from pyinterp.serve._repository import Repository, Served
from pyinterp.text.embedding import text_rows

_JSON = {"content-type": "application/json"}
_EVENTS = {"content-type": "text/event-stream; charset=utf-8", "cache-control": "no-cache"}
_LACKS = {
    "generate": "cannot generate text: that takes a causal language model",
    "chat": "cannot chat: that takes a causal language model with a chat template",
    "embed": "cannot embed text: that takes a sentence-transformers model",
}


def routes(repository: Repository, pending: PendingBodies) -> list[Route]:
    api = _Api(repository, pending)
    return [
        Route("/v1/chat/completions", TenantRoute(repository, api.chat), methods=["POST"]),
        Route("/v1/completions", TenantRoute(repository, api.completions), methods=["POST"]),
        Route("/v1/embeddings", TenantRoute(repository, api.embeddings), methods=["POST"]),
        Route("/v1/models", api.models),
        Route("/v1/models/{name:path}", api.model),
    ]


class _Api:
    def __init__(self, repository: Repository, pending: PendingBodies) -> None:
        self._repository = repository
        self._pending_bodies = pending

    async def models(self, request: Request) -> Response:
        names = await self._repository.names(request)
        models = {name: self._repository.model_of(name) for name in names}
        rows = [
            self._describe(name)
            for name, model in models.items()
            if model and model._text and model._text.abilities
        ]
        return json_response({"object": "list", "data": rows})

    async def model(self, request: Request) -> Response:
        return json_response(
            self._describe((await self._find(request, request.path_params["name"])).config.name)
        )

    async def chat(self, exchange: Exchange) -> None:
        served, request = await self._admit(exchange, "chat", bodies.read_chat)
        await _generate(exchange, served, request, _Chat(exchange.name))

    async def completions(self, exchange: Exchange) -> None:
        served, request = await self._admit(exchange, "generate", bodies.read_completion)
        await _generate(exchange, served, request, _Completion(exchange.name))

    async def embeddings(self, exchange: Exchange) -> None:
        served, request = await self._admit(exchange, "embed", bodies.read_embedding)

        def job(running: Job) -> Work[list[Piece]]:
            text = served.tenant._text_model("embed")
            with naming_parameters({"texts": "input"}):
                rows = text_rows(text, request.texts, truncate=False)
            vectors = pyinterp.from_dlpack((yield from encode(running, text, rows)))
            tokens = sum(map(len, rows))
            if request.dimensions not in (None, vectors.shape[1]):
                message = f"this model's embeddings have {vectors.shape[1]} dimensions"
                raise Refusal(400, message, param="dimensions", code="unsupported_value")
            self._repository.metrics.prompt_tokens.labels(exchange.name).inc(tokens)
            usage = {"prompt_tokens": tokens, "total_tokens": tokens}
            head = {"object": "list", "model": exchange.name, "usage": usage}
            return exchange.collect(running, _embedding_pieces(head, vectors, request.base64))

        await exchange.answer(_JSON, await exchange.run(served, job))

    async def _admit[R](
        self, exchange: Exchange, ability: str, read: Callable[[bodies.Fields], R]
    ) -> tuple[Served, R]:
        fields, length = await self._pending_bodies.read(exchange.request)
        name = bodies.model_name(fields)
        await self._find(exchange.request, name)
        served = exchange.admit(name)
        if ability not in served.tenant._abilities():
            message = f"tenant {name!r} {_LACKS[ability]}, in a folder from `pyinterp export`"
            raise Refusal(400, message, param="model")
        held = parsed_bytes(self._repository.config.max_json_bytes, length)
        exchange.allowance.bodies.take(exchange, held)
        return served, read(fields)

    async def _find(self, request: Request, name: str) -> Served:
        try:
            return await self._repository.acquire(request, name)
        except (HTTPException, UsageError) as error:
            if isinstance(error, HTTPException) and error.status_code != 404:
                raise
            message = f"there is no loaded tenant {name!r:.80}; GET /v1/models lists the names"
            raise Refusal(404, message, param="model", code="model_not_found") from None

    def _describe(self, name: str) -> dict[str, object]:
        served = self._repository.loaded.get(name)
        created = served.loaded_at if served else 0
        return {"id": name, "object": "model", "created": created, "owned_by": "pyinterp"}


def _embedding_pieces(head: Mapping[str, object], vectors: Tensor, packed: bool) -> Iterator[bytes]:
    yield opening(head, "data")
    for index, row in enumerate(vectors):
        entry = {"object": "embedding", "index": index}
        if index:
            yield b","
        if packed:
            text = base64.b64encode(to_numpy(row).tobytes()).decode()
            yield dumps(entry | {"embedding": text}).encode()
        else:
            yield b"".join([opening(entry, "embedding"), *write_values(row), b"]}"])
    yield b"]}"


class _Completion:
    """How /v1/completions spells an answer, whole or in chunks."""

    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def __init__(self, tenant: str) -> None:
        identity = f"{self.id_prefix}-{secrets.token_hex(12)}"
        self._head = {"id": identity, "created": int(time.time()), "model": tenant}

    def whole(self, texts: list[Delta], usage: Mapping[str, int]) -> dict[str, object]:
        choices = [_choice(text, self._whole_text(text.text)) for text in texts]
        return self._head | {"object": self.whole_object, "choices": choices, "usage": usage}

    def chunk(self, choices: list[dict[str, object]]) -> dict[str, object]:
        return self._head | {"object": self.chunk_object, "choices": choices}

    def first_choices(self) -> list[dict[str, object]]:
        return []

    def choices(self, delta: Delta) -> list[dict[str, object]]:
        """Those that carry a delta, each in a chunk of its own."""
        return [_choice(delta, {"text": delta.text})]

    def _whole_text(self, text: str) -> dict[str, object]:
        return {"text": text}


class _Chat(_Completion):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def first_choices(self) -> list[dict[str, object]]:
        return [_choice(Delta(0, "", None), {"delta": {"role": "assistant", "content": ""}})]

    def choices(self, delta: Delta) -> list[dict[str, object]]:
        # Some clients stop reading at a finish reason, so its chunk has no text.
        choices = []
        if delta.text:
            choices.append(_choice(Delta(0, "", None), {"delta": {"content": delta.text}}))
        if delta.finish_reason:
            choices.append(_choice(delta, {"delta": {}}))
        return choices

    def _whole_text(self, text: str) -> dict[str, object]:
        return {"message": {"role": "assistant", "content": text, "refusal": None}}


def _choice(delta: Delta, text: Mapping[str, object]) -> dict[str, object]:
    return {"index": delta.index, **text, "logprobs": None, "finish_reason": delta.finish_reason}


async def _generate(
    exchange: Exchange, served: Served, request: bodies.GenerationRequest, form: _Completion
) -> None:
    generation = Generation(exchange, served, request)
    if request.stream:
        await _stream(exchange, generation, form, request.stream_usage)
        return
    deltas = [delta async for batch in generation.batches() for delta in batch]
    await exchange.answer(_JSON, [dumps(form.whole(_joined(deltas), generation.usage)).encode()])


def _joined(deltas: list[Delta]) -> list[Delta]:
    """One delta for each run of them that belongs to one prompt."""
    joined = []
    for index, group in itertools.groupby(deltas, lambda delta: delta.index):
        run = list(group)
        joined.append(Delta(index, "".join(delta.text for delta in run), run[-1].finish_reason))
    return joined


async def _stream(
    exchange: Exchange, generation: Generation, form: _Completion, with_usage: bool
) -> None:
    no_usage_yet = {"usage": None} if with_usage else {}
    try:
        async for batch in generation.batches():
            choices = [choice for delta in _joined(batch) for choice in form.choices(delta)]
            # The status waits for the first text, so that a refusal is a plain HTTP error.
            if not exchange.answering:
                await exchange.begin_answer(_EVENTS)
                choices = form.first_choices() + choices
            events = [_event(form.chunk([choice]) | no_usage_yet) for choice in choices]
            await exchange.write(b"".join(events))
    except HTTPException as error:
        if not exchange.answering:
            raise
        exchange.status = error.status_code
        exchange.stop_job()
        await exchange.write(_event(openai_error(error)), last=True)
        return
    usage = _event(form.chunk([]) | {"usage": generation.usage}) if with_usage else b""
    await exchange.write(usage + b"data: [DONE]\n\n", last=True)


def _event(content: Mapping[str, object]) -> bytes:
    return f"data: {dumps(content)}\n\n".encode()
