"""The requests that a Tenant takes, and its view with request params."""

import copy
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

import numpy as np

import pyinterp
from pyinterp import Tensor
from pyinterp._engine.request import Body, Request, Work
from pyinterp._errors import UsageError
from pyinterp._interpreters import pickling
from pyinterp._tenants import forward
from pyinterp._tenants.completion import Completion
from pyinterp._tenants.embedding import encode
from pyinterp._tenants.generation import Generation
from pyinterp._tenants.model import Model
from pyinterp._tenants.params import snapshot_params
from pyinterp._tenants.replica_set import ReplicaSet
from pyinterp._tenants.request_params import plain_copy, with_defaults
from pyinterp.text import embedding
from pyinterp.text.embedding import Array, Row
from pyinterp.text.model import TextModel

type Prompt = str | Sequence[Mapping[str, Any]] | Sequence[int]
type Texts = str | Sequence[str] | Sequence[Sequence[int]]
type Outputs = dict[str, list[Any]]

NEEDS = {
    "generate": "a causal language model",
    "embed": "a sentence-transformers model",
    "rerank": "a cross-encoder",
    "classify": "a text classifier",
}


class Requests:
    """A tenant's methods for requests. `with_params` gives one that sends those params."""

    name: str
    model: Model | None
    _text: TextModel | None
    _replicas: ReplicaSet
    _params: Mapping[str, Any]

    def with_params(self, /, **params: Any) -> Requests:
        """A view whose requests have these values in `current_request().params`."""
        view = Requests()
        vars(view).update(vars(self), _tenant=self)  # A tenant closes when it is dropped.
        view._params = {**self._params, **{k: plain_copy(k, v) for k, v in params.items()}}
        # Otherwise something has been declared since its last request, and its next checks them.
        if self._replicas.is_described:
            with_defaults(view._params, self.request_params)
        return view

    @property
    def request_params(self) -> dict[str, Any]:
        """The params that it has declared, with their defaults."""
        return copy.deepcopy(self._replicas.request_params)

    def run(self, /, **inputs: Any) -> dict[str, Tensor]:
        """Run the model on named inputs, and give its outputs by name."""
        outputs: dict[str, Tensor] = self._do(self._run_body(inputs))
        return outputs

    def submit(self, /, **inputs: Any) -> Future[dict[str, Tensor]]:
        """Like `run`, but it returns at once. Inputs that the model does not take raise here."""
        return self._submit(self._run_body(inputs))

    def generate(
        self,
        prompt: Prompt,
        *,
        max_new_tokens: int | None = None,
        temperature: float | None = 0,
        top_p: float | None = None,
        top_k: int | None = None,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        presence_penalty: float | None = None,
        frequency_penalty: float | None = None,
        logit_bias: Mapping[int, float] | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
        ignore_eos: bool = False,
        logprobs: int | None = None,
        prompt_logprobs: int | None = None,
        cache_salt: str | None = None,
        json_schema: dict[str, Any] | None = None,
        regex: str | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | dict[str, Any] | None = None,
        parallel_tool_calls: bool = True,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        continue_final_message: bool = False,
        add_generation_prompt: bool | None = None,
        truncate_prompt_tokens: int | None = None,
    ) -> Generation:
        """Continue text or token ids, or answer chat messages. It gives a piece for each token.

        It ends at one of the model's end tokens, at a string in `stop`, or after `max_new_tokens`.
        A temperature of 0 picks the likeliest token. None stands for the model's saved setting.
        """
        options = {name: value for name, value in locals().items() if name != "self"}
        return self._generate(**options)

    def score(self, prompt: Prompt) -> Tensor:
        """The log-probability of each token after the first, given those before it."""
        completion = self._completion(prompt, max_new_tokens=0, prompt_logprobs=0)
        self._do(partial(completion.work, on_piece=lambda _: None))
        logprobs = [piece.logprob for piece in completion.prompt_pieces]
        return pyinterp.from_dlpack(np.array(logprobs, np.float32))

    def embed(
        self,
        texts: Texts,
        *,
        truncate: bool = True,
        prompt_name: str | None = None,
        dimensions: int | None = None,
        outputs: Outputs | None = None,
    ) -> Tensor:
        """A vector for one text, or a row for each of a list of texts.

        A long text is cut, as in sentence-transformers, unless `truncate` is false. What handlers
        emit is added to `outputs`.
        """
        text = self._text_model("embed")
        batch = [texts] if isinstance(texts, str) else texts
        rows = embedding.text_rows(text, batch, truncate=truncate, prompt_name=prompt_name)
        vectors = embedding.shortened(text, self._encode(text, rows, outputs), dimensions)
        return pyinterp.from_dlpack((vectors[0] if isinstance(texts, str) else vectors).copy())

    def rerank(
        self,
        query: str,
        documents: Sequence[str],
        *,
        truncate: bool = True,
        outputs: Outputs | None = None,
    ) -> Tensor:
        """A score for each document, in their order, as `CrossEncoder.predict` gives it."""
        text = self._text_model("rerank")
        rows = embedding.pair_rows(text, query, documents, truncate=truncate)
        return pyinterp.from_dlpack(embedding.scores(text, self._encode(text, rows, outputs)))

    def classify(
        self, texts: Texts, *, truncate: bool = True, outputs: Outputs | None = None
    ) -> dict[str, float] | list[dict[str, float]]:
        """The probability of each label, for one text or for each of a list of texts."""
        text = self._text_model("classify")
        batch = [texts] if isinstance(texts, str) else texts
        logits = self._encode(text, embedding.text_rows(text, batch, truncate=truncate), outputs)
        labels, rows = text.encoder.labels(logits.shape[1]), embedding.probabilities(text, logits)
        answers = [dict(zip(labels, row, strict=True)) for row in rows.tolist()]
        return answers[0] if isinstance(texts, str) else answers

    def _encode(self, text: TextModel, rows: list[Row], outputs: Outputs | None) -> Array:
        def work(request: Request) -> Work[Array]:
            results = yield from encode(request, text, rows)
            if outputs is not None:
                outputs.update(request.outputs)
            return results

        results: Array = self._do(work)
        return results

    # What the commands and the server build their own requests from.

    def _abilities(self) -> frozenset[str]:
        """Which of "generate", "chat", "embed", "rerank" and "classify" its model can do."""
        return self._text.abilities if self._text else frozenset()

    def _text_model(self, ability: str) -> TextModel:
        if self._text is None or ability not in self._text.abilities:
            raise UsageError(
                f"tenant {self.name!r} cannot {ability}: that needs the folder that "
                f"`pyinterp export` writes for {NEEDS[ability]}"
            )
        return self._text

    def _completion(self, prompt: Prompt, **options: Any) -> Completion:
        text = self._text_model("generate")
        assert self.model is not None and self.model._decoder is not None
        return Completion(text, self.model._decoder, prompt, **options)

    def _generate(self, prompt: Prompt, **options: Any) -> Generation:
        return Generation(self._completion(prompt, **{"temperature": 0} | options), self._submit)

    def _run_body(self, inputs: Mapping[str, Any]) -> Callable[[Request], Work[dict[str, Tensor]]]:
        if self.model is None:
            raise UsageError(f"tenant {self.name!r} has no model")
        # A copy, so that neither the caller nor the tenant sees what the other writes afterwards.
        copied: Any = snapshot_params(self.model._signature.arguments(inputs))
        arguments: Any = copied if isinstance(copied, dict) else pickling.loads(copied)
        return partial(forward.run_and_copy, arguments=arguments)

    def _admit_group(self, deadline: float, count: int) -> list[Request]:
        """Requests that the caller starts, and that count as one until it abandons them.

        `deadline` is by time.monotonic.
        """
        queue = self._replicas.queue
        requests = [queue.new_request(deadline, self._params) for _ in range(count)]
        requests[0].stays_admitted = True
        try:
            queue.admit(*requests)
        except BaseException:
            for request in requests:
                request.abandon()
            raise
        return requests

    def _submit(self, body: Body, deadline: float | None = None) -> Request:
        request = self._replicas.queue.new_request(deadline, self._params)
        try:
            self._replicas.queue.admit(request)
            request.start(body)
        except BaseException:
            request.abandon()
            raise
        return request

    def _do(self, body: Body) -> Any:
        """Run a request and wait for it. Ctrl-C abandons it."""
        request = self._replicas.queue.new_request(None, self._params)
        try:
            self._replicas.queue.admit(request)
            request.start(body)
            return request.outcome()
        except BaseException:
            request.abandon()
            raise
        finally:
            del request  # It holds its error, whose traceback holds this frame.
