"""One sequence of a causal model from `pyinterp export`, in a chosen precision."""

import contextlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

import pyinterp
from pyinterp.recipes import precision


class Decoder:
    def __init__(self, program: pyinterp.Program, kind: str | None = None) -> None:
        self._instance, self._kind, self._length = program.instantiate(), kind, 0

    def append(self, *pieces: Sequence[int]) -> NDArray[np.float32]:
        """Reads each piece in a call of its own, and gives the logits after the last."""
        with precision(self._kind) if self._kind else contextlib.nullcontext():
            for tokens in pieces:
                positions = pyinterp.arange(self._length, self._length + len(tokens))
                logits = self._instance(pyinterp.tensor([list(tokens)]), positions)
                self._length += len(tokens)
        return np.asarray(logits).ravel()

    def truncate(self, length: int) -> None:
        """Forgets all but the first `length` tokens. What the cache has after them is masked."""
        self._length = length
