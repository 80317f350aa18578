"""Picks the next token, with NumPy in the main interpreter, where no override reaches."""

import math
import random
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyinterp._errors import blame

from .errors import ArgumentError
from .prompts import is_integer


class Sampler:
    def __init__(
        self, temperature: float, top_p: float | None, top_k: int | None, seed: int | None
    ) -> None:
        if not _is_number(temperature) or not 0 <= temperature < 1e300:
            raise _wrong("temperature", "a number of 0 or more", temperature)
        if top_p is not None and (not _is_number(top_p) or not 0 <= top_p <= 1):
            raise _wrong("top_p", "a number from 0 to 1", top_p)
        if top_k is not None and (not is_integer(top_k) or top_k < 1):
            raise _wrong("top_k", "an integer of 1 or more", top_k)
        if seed is not None and not is_integer(seed):
            raise _wrong("seed", "an integer", seed)
        self._is_greedy, self._top_k = temperature == 0, top_k
        self._coldness = 1 / min(max(float(temperature), 1e-30), 1e30)  # within float32's range
        self._top_p = 1.0 if top_p is None else float(top_p)
        # As text, because Random takes an integer's absolute value.
        self._random = random.Random(None if seed is None else hex(seed))

    def pick(self, logits: NDArray[Any]) -> int:
        best = int(logits.argmax())  # which is the first NaN, if there is one
        largest = float(logits[best])
        if math.isnan(largest) or largest == -math.inf:
            raise blame(RuntimeError(f"no token can be picked: the logits are {largest}"), "model")
        if self._is_greedy or largest == math.inf:
            return best

        tokens = None  # The ids that `weights` stand for, once that is not all of them.
        if self._top_k is not None and self._top_k < len(logits):
            tokens = np.flatnonzero(logits >= np.partition(logits, -self._top_k)[-self._top_k])
            logits = logits[tokens]
        with np.errstate(over="ignore", under="ignore"):
            weights = np.exp((logits - largest) * self._coldness)
        if self._top_p < 1:
            kept = _nucleus(weights, self._top_p)
            tokens, weights = kept if tokens is None else tokens[kept], weights[kept]
        running = np.cumsum(weights, dtype=np.float64)
        # The point is above 0 and at most the total, so it cannot fall on a weight of 0.
        index = np.searchsorted(running, (1 - self._random.random()) * running[-1])
        return int(index if tokens is None else tokens[index])


def _nucleus(weights: NDArray[Any], share: float) -> NDArray[np.intp]:
    """The indices of the fewest weights that make up `share` of the total, and of their ties."""
    total = float(weights.sum())
    # Those below this bound add up to less than is left out, so the sort can do without them.
    candidates = np.flatnonzero(weights >= (1 - share) * total / len(weights) / 2)
    descending = np.sort(weights[candidates])[::-1]
    last = int(np.searchsorted(np.cumsum(descending, dtype=np.float64), share * total))
    least = descending[min(last, len(descending) - 1)]
    return np.compress(weights[candidates] >= least, candidates)


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _wrong(parameter: str, expected: str, value: object) -> ArgumentError:
    return ArgumentError(f"{parameter} must be {expected}, not {value!r:.40}", parameter)
