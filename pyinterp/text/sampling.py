"""Picks the next token, with NumPy in the main interpreter, where no override reaches."""

import math
import random
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyinterp._tenants.errors import blame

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
        self._temperature, self._top_k = float(temperature), top_k
        self._top_p = 1.0 if top_p is None else float(top_p)
        # As text, because Random takes an integer's absolute value.
        self._random = random.Random(None if seed is None else hex(seed))

    def pick(self, logits: NDArray[Any]) -> int:
        best = int(logits.argmax())  # which is the first NaN, if there is one
        largest = float(logits[best])
        if math.isnan(largest) or largest == -math.inf:
            raise blame(RuntimeError(f"no token can be picked: the logits are {largest}"), "model")
        if self._temperature == 0 or largest == math.inf:
            return best

        if self._top_k is not None and self._top_k < len(logits):
            candidates = np.flatnonzero(logits >= np.partition(logits, -self._top_k)[-self._top_k])
            return int(candidates[self._draw(logits[candidates], largest)])
        return self._draw(logits, largest)

    def _draw(self, logits: NDArray[Any], largest: float) -> int:
        with np.errstate(over="ignore", under="ignore"):
            weights = np.exp((logits.astype(np.float64) - largest) / self._temperature)
        if self._top_p < 1:
            descending = np.sort(weights)[::-1]
            running = np.cumsum(descending)
            last_kept = np.searchsorted(running, self._top_p * running[-1])
            weights[weights < descending[last_kept]] = 0
        running = np.cumsum(weights)
        # The point is above 0 and at most the total, so it cannot fall on a weight of 0.
        return int(np.searchsorted(running, (1 - self._random.random()) * running[-1]))


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _wrong(parameter: str, expected: str, value: object) -> ArgumentError:
    return ArgumentError(f"{parameter} must be {expected}, not {value!r:.40}", parameter)
