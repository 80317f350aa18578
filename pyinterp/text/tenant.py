"""The public Tenant: the core one, with text."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import pyinterp
from pyinterp import Tensor
from pyinterp._errors import UsageError
from pyinterp._tenants import tenant
from pyinterp._tenants.inside import forward
from pyinterp._tenants.replica import Seat
from pyinterp._tensor.arrays import to_numpy

from .embedding import padded_batches, text_rows
from .generation import Generation
from .model import TextModel
from .steps import Request

NEEDS = {"generate": "a causal language model", "embed": "a sentence-transformers model"}


def embed(seat: Seat, model: TextModel, texts: Any, truncate: bool) -> tuple[Tensor, int]:
    """One row for each text, and the number of tokens that were read."""
    rows = text_rows(model, texts, truncate=truncate)
    embeddings: list[Any] = [None] * len(rows)
    for indices, inputs in padded_batches(model, rows):
        (output,) = seat.call(forward, inputs).values()
        # A copy, since the tenant may reuse an output's memory in its next call.
        for index, embedding in zip(indices, to_numpy(output).copy(), strict=True):
            embeddings[index] = embedding
    return pyinterp.from_dlpack(np.stack(embeddings)), sum(map(len, rows))


class Tenant(tenant.Tenant):
    __doc__ = tenant.Tenant.__doc__
    __module__ = "pyinterp"

    def generate(
        self,
        prompt: str | Sequence[Mapping[str, Any]] | Sequence[int],
        *,
        max_new_tokens: int | None = None,
        temperature: float = 0,
        top_p: float | None = None,
        top_k: int | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
        _on_logits: Callable[[Any], object] | None = None,
    ) -> Generation:
        """Continue text or token ids, or answer chat messages. It gives a piece for each token.

        It ends at one of the model's end tokens, at a string in `stop`, or after `max_new_tokens`,
        for which None is the end of the context. A temperature of 0 picks the likeliest token.
        """
        request = Request(
            self._text_model("generate"),
            prompt,
            max_new_tokens=max_new_tokens,
            temperature=temperature,
            top_p=top_p,
            top_k=top_k,
            seed=seed,
            stop=stop,
            on_logits=_on_logits,
        )
        return Generation(request, self._submit)

    def embed(
        self, texts: str | Sequence[str] | Sequence[Sequence[int]], *, truncate: bool = True
    ) -> Tensor:
        """A vector for one text, or a row for each of a list of texts.

        A long text is cut, as in sentence-transformers, unless `truncate` is false.
        """
        model = self._text_model("embed")
        batch = [texts] if isinstance(texts, str) else texts
        rows: Tensor = self._do(lambda seat: embed(seat, model, batch, truncate)[0])
        return pyinterp.from_dlpack(np.from_dlpack(rows)[0]) if isinstance(texts, str) else rows

    # For a caller that already has a job, as the server does.

    def _abilities(self) -> frozenset[str]:
        """Which of "generate", "chat" and "embed" its model can do."""
        model = self.model._text if self.model else None
        return model.abilities if model else frozenset()

    def _generation_request(self, prompt: Any, **options: Any) -> Request:
        return Request(self._text_model("generate"), prompt, **options)

    def _embed_in(self, seat: Seat, texts: Any, truncate: bool = True) -> tuple[Tensor, int]:
        return embed(seat, self._text_model("embed"), texts, truncate)

    def _text_model(self, ability: str) -> TextModel:
        model = self.model._text if self.model else None
        if model is None or ability not in model.abilities:
            raise UsageError(
                f"tenant {self.name!r} cannot {ability}: that needs the folder that "
                f"`pyinterp export` writes for {NEEDS[ability]}"
            )
        return model
