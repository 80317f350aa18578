"""The routes that take text and generate none: embedding, reranking, classifying and tokenising."""

import base64
import secrets
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

import pyinterp
from pyinterp._engine.request import Request as Job
from pyinterp._engine.request import Work
from pyinterp._tenants import embedding as encoder
from pyinterp.serve import _openai_bodies as bodies
from pyinterp.serve._access import visit_of
from pyinterp.serve._exchange import Exchange, Piece, TenantRoute
from pyinterp.serve._http import Refusal, json_response
from pyinterp.serve._json import emitted_bytes, encode, opening, write_values
from pyinterp.serve._repository import Repository
from pyinterp.serve._text_requests import admit, as_model_not_found, naming_fields, read_body
from pyinterp.text import embedding
from pyinterp.text.embedding import Array, Row
from pyinterp.text.model import TextModel
from pyinterp.text.prompts import checked_ids, prompt_tokens

type Json = dict[str, Any]


def routes(repository: Repository) -> list[Route]:
    async def tokenizer_info(request: Request) -> Response:
        name = request.query_params.get("model") or _any_tenant(repository, request)
        with as_model_not_found(name or ""):
            text = (await repository.acquire(request, name)).tenant._text if name else None
        if text is None or not text.abilities:
            raise Refusal(400, "name a tenant that has a tokenizer, with ?model=", param="model")
        return json_response({"eos_token": None} | text.settings.special_tokens)

    handlers = {
        "/v1/embeddings": _embed,
        "/v1/rerank": _rerank,
        "/v2/rerank": _rerank,
        "/classify": _classify,
        "/tokenize": _tokenize,
        "/detokenize": _detokenize,
    }
    posts = [
        Route(path, TenantRoute(repository, each), methods=["POST"])
        for path, each in handlers.items()
    ]
    return [*posts, Route("/tokenizer_info", tokenizer_info)]


async def _embed(exchange: Exchange) -> None:
    body = await read_body(exchange, bodies.Embedding, "embed")
    texts = body.texts()

    def rows(text: TextModel) -> list[Row]:
        rows = embedding.text_rows(
            text, texts, truncate=body.truncate, prompt_name=body.prompt_name
        )
        embedding.check_framing(text, rows)
        return rows

    def spell(text: TextModel, outputs: Array, head: Json) -> Iterator[bytes]:
        vectors = embedding.shortened(text, outputs, body.dimensions)
        yield encode(head | {"object": "list"})[:-1] + b',"data":['
        for index, row in enumerate(vectors):
            entry = {"object": "embedding", "index": index}
            if index:
                yield b","
            if body.encoding_format == "base64":
                yield encode(entry | {"embedding": base64.b64encode(row.tobytes()).decode()})
            else:
                values = write_values(pyinterp.from_dlpack(row.copy()))
                yield b"".join([opening(entry, "embedding"), *values, b"]}"])
        yield b"]}"

    await _encode(exchange, body, rows, spell)


async def _rerank(exchange: Exchange) -> None:
    body = await read_body(exchange, bodies.Rerank, "rerank")
    documents = body.texts()

    def rows(text: TextModel) -> list[Row]:
        return embedding.pair_rows(text, body.query, documents, truncate=body.truncate)

    def spell(text: TextModel, logits: Array, head: Json) -> Iterator[bytes]:
        scores = embedding.scores(text, logits)
        results = []
        for index in np.argsort(-scores, kind="stable")[: body.top_n or None].tolist():
            document = {"document": {"text": documents[index]}} if body.return_documents else {}
            results.append({"index": index, "relevance_score": float(scores[index])} | document)
        yield encode(head | {"id": f"rerank-{secrets.token_hex(12)}", "results": results})

    await _encode(exchange, body, rows, spell)


async def _classify(exchange: Exchange) -> None:
    body = await read_body(exchange, bodies.Classification, "classify")
    texts = body.texts()

    def rows(text: TextModel) -> list[Row]:
        return embedding.text_rows(text, texts, truncate=body.truncate)

    def spell(text: TextModel, logits: Array, head: Json) -> Iterator[bytes]:
        labels = text.encoder.labels(count := logits.shape[1])
        data = [
            {
                "index": index,
                "label": labels[row.argmax()],
                "probs": row.tolist(),
                "num_classes": count,
            }
            for index, row in enumerate(embedding.probabilities(text, logits))
        ]
        identity = {"id": f"classify-{secrets.token_hex(12)}", "created": int(time.time())}
        yield encode(head | identity | {"object": "list", "data": data})

    await _encode(exchange, body, rows, spell)


async def _encode(
    exchange: Exchange,
    body: bodies.Encoding,
    rows_of: Callable[[TextModel], list[Row]],
    spell: Callable[[TextModel, Array, Json], Iterator[bytes]],
) -> None:
    admit(exchange, body)
    text, metrics = _text_of(exchange), exchange.repository.metrics.of_tokens(exchange.name)

    def work(job: Job) -> Work[list[Piece]]:
        with naming_fields(body):
            rows = rows_of(text)
            outputs = yield from encoder.encode(job, text, rows)
            tokens = exchange.visit.notes["prompt_tokens"] = sum(map(len, rows))
            metrics.prompt.inc(tokens)
            head: Json = {
                "model": exchange.name,
                "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
            }
            if job.outputs:
                exchange.account.take("copies", emitted_bytes(job.outputs))
                head["outputs"] = job.outputs
            return exchange.collect(job, spell(text, outputs, head))

    await exchange.answer(await exchange.run(work))


async def _tokenize(exchange: Exchange) -> None:
    body = await _read_for_tokenizer(exchange, bodies.Tokenize)
    arguments = body.arguments()

    def content(text: TextModel) -> Json:
        tokens = prompt_tokens(text, **arguments) if body.prompt != "" else []
        return {"count": len(tokens), "max_model_len": text.max_length, "tokens": tokens}

    await _answer_with(exchange, body, content)


async def _detokenize(exchange: Exchange) -> None:
    body = await _read_for_tokenizer(exchange, bodies.Detokenize)

    def content(text: TextModel) -> Json:
        ids = checked_ids(body.tokens, text.vocabulary_size, len(body.tokens), "tokens")
        return {"prompt": text.tokenizer().decode(ids, skip_special_tokens=False)}

    await _answer_with(exchange, body, content)


async def _read_for_tokenizer[B: bodies.Body](exchange: Exchange, kind: type[B]) -> B:
    choose = partial(_any_tenant, exchange.repository, exchange.request)
    return await read_body(exchange, kind, None, choose)


async def _answer_with(
    exchange: Exchange, body: bodies.Body, content: Callable[[TextModel], Json]
) -> None:
    """A long text or a template may take a while, so it waits its turn as any other request."""
    admit(exchange, body)
    text = _text_of(exchange)

    def work(job: Job) -> list[Piece]:
        with naming_fields(body):
            return exchange.collect(job, [encode(content(text))])

    await exchange.answer(await exchange.run(work))


def _text_of(exchange: Exchange) -> TextModel:
    text = exchange.served.tenant._text
    assert text is not None
    return text


def _any_tenant(repository: Repository, request: Request) -> str | None:
    """One of the caller's, if they all treat text alike. lm-evaluation-harness names none."""
    if repository.config.folder:  # Its adapters may have tokenizers of their own.
        return None
    texts = {
        name: served.tenant._text
        for name, served in repository.loaded.items()
        if served.tenant._abilities() and visit_of(request).caller.may_use(name)
    }
    kinds = {
        (text.tokenizer(), repr(text.settings.special_tokens), *text.settings.templates.items())
        for text in filter(None, texts.values())
    }
    return next(iter(texts)) if len(kinds) == 1 else None
