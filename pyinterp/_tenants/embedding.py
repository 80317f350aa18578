"""The work of a request to an encoder."""

from typing import Any

import numpy as np

from pyinterp._engine.request import Request, Work
from pyinterp._tenants.forward import forward
from pyinterp._tensor.arrays import to_numpy
from pyinterp.text.embedding import Array, Row, padded_batches
from pyinterp.text.model import TextModel


def encode(request: Request, text: TextModel, rows: list[Row]) -> Work[Array]:
    """The embedding, or the logits, of each row.

    Each batch is a task, so the tenant's other requests get their turns in between.
    """
    results: list[Any] = [None] * len(rows)
    for indices, inputs in padded_batches(text, rows):
        outputs = yield from forward(request, inputs)
        output = outputs["logits"] if "logits" in outputs else next(iter(outputs.values()))
        for index, result in zip(indices, to_numpy(output).copy(), strict=True):
            results[index] = result
    request.take_outputs()
    return np.stack(results)
