"""The requests that a stress test sends, and their answers in a form that compares by bits."""

import functools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import pyinterp
from pyinterp import Tensor
from pyinterp._engine.request import Request, Work
from pyinterp._errors import UsageError
from pyinterp._stress.inside import digest
from pyinterp._tenants.completion import HANDLED_CHUNK_TOKENS, MAX_LOGPROBS, Piece
from pyinterp._tenants.model import Model
from pyinterp._tenants.requests import Requests
from pyinterp.text.embedding import padded_batches, text_rows
from pyinterp.text.prompts import prompt_tokens

NEW_TOKENS = 6
MADE_INPUTS = 4
OPENING = (
    "The lighthouse keeper wrote down the weather every morning for thirty years, and when the "
    "light was automated he gave all of his notebooks to the school in the village, where the "
    "children now use them to "
)
# The first two have a prefix in common, so that one reuses the other's KV cache.
TEXTS = [
    OPENING + "learn about",
    OPENING + "prop open the",
    "def mean(xs):",
    "Quelle heure est-il ?",
]


@dataclass(frozen=True)
class Case:
    """A request: `generate` if it has a prompt, and else `run`."""

    label: str
    prompt: Sequence[int] = ()
    options: Mapping[str, Any] = field(default_factory=dict)  # of `generate`, or `run`'s inputs
    params: Mapping[str, Any] = field(default_factory=dict)
    is_guess: bool = False  # whether the params are our own, which a handler is free to refuse


@dataclass(frozen=True)
class Answer:
    parts: dict[str, object]  # by what a message calls them, in the order in which they came
    tokens: list[int] = field(default_factory=list)
    cached_tokens: int = 0

    def first_difference(self, other: Answer) -> str | None:
        names = self.parts | other.parts
        return next((n for n in names if self.parts.get(n) != other.parts.get(n)), None)


def work_of(tenant: Requests, case: Case) -> Callable[[Request], Work[Answer]]:
    if not case.prompt:
        body = tenant._run_body(case.options)

        def run(request: Request) -> Work[Answer]:
            outputs = yield from body(request)
            return Answer({f"output {name!r}": _bits(each) for name, each in outputs.items()})

        return run
    completion = tenant._completion(case.prompt, **case.options)

    def generate(request: Request) -> Work[Answer]:
        pieces: list[Piece] = []
        yield from completion.work(request, pieces.append)
        parts: dict[str, object] = {}
        for kind, some in (("prompt token", completion.prompt_pieces), ("new token", pieces)):
            for number, piece in enumerate(some, 1):
                parts[f"{kind} {number}"] = piece.token
                parts[f"the logits of {kind} {number}"] = repr((piece.logprob, piece.top_logprobs))
        parts |= {f"the emitted {name!r}": _bits(each) for name, each in request.outputs.items()}
        return Answer(parts, [piece.token for piece in pieces], completion.cached_tokens)

    return generate


def _bits(value: Any) -> object:
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return [_bits(each) for each in value]
    return digest(value) if isinstance(value, Tensor) else repr(value)


def make_cases(
    model: Model, texts: Sequence[str], inputs: Sequence[Mapping[str, Tensor]], seed: int
) -> list[Case]:
    """From the user's texts and inputs, or if there are none from our own."""
    rng = random.Random(seed)
    text = model._text
    abilities = text.abilities if text else frozenset()
    if texts and not abilities:
        raise UsageError("--prompts needs a model that reads text; give this one --input")
    cases = [Case(f"input {number}", options=each) for number, each in enumerate(inputs, 1)]
    if cases and not texts:
        return cases
    if text is None or not abilities:
        return [
            Case(f"random input {n + 1}", options=_made(model, rng)) for n in range(MADE_INPUTS)
        ]
    if "generate" not in abilities:
        rows = text_rows(text, list(texts or TEXTS))
        for label, some in [
            *((f"text {n}", [r]) for n, r in enumerate(rows, 1)),
            ("texts", rows[:8]),
        ]:
            cases += [Case(label, options=batch) for _, batch in padded_batches(text, some)]
        return cases
    room = max(1, text.max_length - 2 * NEW_TOKENS - HANDLED_CHUNK_TOKENS)
    for number, each in enumerate(texts or TEXTS, 1):
        tokens = prompt_tokens(text, each, truncate_prompt_tokens=room)
        options = {
            "max_new_tokens": min(NEW_TOKENS, text.max_length - len(tokens)),
            "ignore_eos": True,
            "temperature": 0 if number % 2 else 0.8,
            "seed": rng.getrandbits(32),
            "logprobs": min(MAX_LOGPROBS, text.logit_count),
        }
        # One in four is scored too, which has chunks of its own and reuses no prefix.
        scored = {} if number % 4 else {"prompt_logprobs": 1}
        cases.append(Case(f"prompt {number}", tokens, options | scored))
    return cases


def _made(model: Model, rng: random.Random) -> dict[str, Tensor]:
    """Integers are 0 or 1, which any table has rows for, and a mask is all ones."""
    generator = np.random.default_rng(rng.getrandbits(32))
    size_of = functools.cache(lambda name: rng.randint(2, 8))
    inputs = {}
    for name, spec in model.inputs.items():
        shape = [
            size if isinstance(size, int) and size >= 0 else size_of(size) for size in spec.shape
        ]
        values = generator.standard_normal(shape)
        if "mask" in name:
            values = np.ones(shape)
        elif not (spec.dtype.is_floating_point or spec.dtype.is_complex):
            values = np.asarray(values > 0)
        inputs[name] = pyinterp.from_dlpack(np.array(values)).to(spec.dtype)
    try:
        model.check(inputs)
    except UsageError as error:
        raise UsageError(f"no input can be made up for the model ({error}); give --input") from None
    return inputs


def with_params(
    case: Case, declared: Mapping[str, Any], given: Sequence[Mapping[str, Any]]
) -> Iterator[Case]:
    """The same request with other params: the user's that a tenant takes, or else guesses."""
    taken = [params for params in given if params.keys() <= declared.keys()]
    guesses = [{name: value} for name, default in declared.items() for value in _others(default)]
    for params in taken or guesses:
        yield replace(case, label=f"{case.label} with {params}", params=params, is_guess=not taken)


def _others(default: object) -> list[object]:
    if isinstance(default, bool):
        return [not default]
    if isinstance(default, int):
        return [default + 1]
    return [default / 2 if default else 0.5] if isinstance(default, float) else []


def before_a_chunk_ends(case: Case) -> Case:
    """The request with its prompt cut, so that its new tokens cross the end of a chunk."""
    chunks = max(1, len(case.prompt) // HANDLED_CHUNK_TOKENS)
    length = chunks * HANDLED_CHUNK_TOKENS - NEW_TOKENS // 2
    return replace(case, label=f"the start of {case.label}", prompt=case.prompt[:length])


def continued(case: Case, answer: Answer) -> Case:
    """Like a chat's next turn, it may reuse what was computed one token at a time."""
    return replace(case, label=f"{case.label}, continued", prompt=[*case.prompt, *answer.tokens])
