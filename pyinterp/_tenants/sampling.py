"""The arguments that decide how `pyinterp::sample` picks a request's tokens."""

import math
import random
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real

from pyinterp import _host
from pyinterp.text.errors import ArgumentError
from pyinterp.text.prompts import is_integer

# The least and the greatest value of each, and those in words.
_RANGES = {
    "temperature": (0, 1e300, "a number of 0 or more"),
    "top_p": (0, 1, "a number from 0 to 1"),
    "min_p": (0, 1, "a number from 0 to 1"),
    "repetition_penalty": (1e-30, 1e30, "a number above 0"),
    "presence_penalty": (-2, 2, "a number from -2 to 2"),
    "frequency_penalty": (-2, 2, "a number from -2 to 2"),
}


@dataclass(frozen=True)
class Sampling:
    """None leaves a setting off."""

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    logit_bias: Mapping[int, float] | None = None
    seed: int | None = None

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in fields(cls)]

    def check(self, vocabulary: int) -> None:
        for name, (least, most, words) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not (_is_number(value) and least <= value <= most):
                raise _wrong(name, words, value)
        if self.top_k is not None and (not is_integer(self.top_k) or self.top_k < -1):
            raise _wrong("top_k", "an integer of 1 or more, or 0 or -1 for all", self.top_k)
        if self.seed is not None and not is_integer(self.seed):
            raise _wrong("seed", "an integer", self.seed)
        if not isinstance(self.logit_bias, Mapping | None):
            raise _wrong("logit_bias", "a dict from token ids to numbers", self.logit_bias)
        for token, bias in (self.logit_bias or {}).items():
            if not is_integer(token) or not 0 <= token < vocabulary:
                raise _wrong("logit_bias", f"keyed by token ids below {vocabulary}", token)
            if not _is_number(bias) or not -math.inf <= bias <= 1e30:
                raise _wrong("logit_bias", "a dict of numbers", bias)

    def apply(self, native: _host.Request) -> None:
        sampling = native.sampling
        for name in _RANGES:
            if (value := getattr(self, name)) is not None:
                setattr(sampling, name, float(value))
        sampling.top_k = min(max(int(self.top_k or 0), 0), 2**62)
        sampling.logit_bias = [(int(t), float(b)) for t, b in (self.logit_bias or {}).items()]
        if self.seed is not None:
            # As text, because Random takes an integer's absolute value.
            native.seed(random.Random(hex(self.seed)).getrandbits(64))


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _wrong(parameter: str, expected: str, value: object) -> ArgumentError:
    return ArgumentError(f"{parameter} must be {expected}, not {value!r:.40}", parameter)
