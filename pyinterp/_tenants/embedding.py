"""The work of a request to an encoder."""

from typing import Any

import numpy as np

import pyinterp
from pyinterp import Tensor
from pyinterp._engine.request import Request, Work
from pyinterp._tenants.forward import forward
from pyinterp._tensor.arrays import to_numpy
from pyinterp.text.embedding import padded_batches, text_rows
from pyinterp.text.model import TextModel


def embed(
    request: Request, text: TextModel, texts: Any, truncate: bool
) -> Work[tuple[Tensor, int]]:
    """One row for each text, and the number of tokens that were read.

    Each batch is a task, so the tenant's other requests get their turns in between.
    """
    rows = text_rows(text, texts, truncate=truncate)
    embeddings: list[Any] = [None] * len(rows)
    for indices, inputs in padded_batches(text, rows):
        (output,) = (yield from forward(request, inputs)).values()
        for index, embedding in zip(indices, to_numpy(output).copy(), strict=True):
            embeddings[index] = embedding
    request.take_outputs()
    return pyinterp.from_dlpack(np.stack(embeddings)), sum(map(len, rows))
