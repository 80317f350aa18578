"""How far tenants' answers are from the plain model's on a text, and how fast they come."""

import math
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyinterp import Tensor
from pyinterp._errors import UsageError
from pyinterp._tenants.tenant import Tenant
from pyinterp._tensor.arrays import to_numpy
from pyinterp.text.model import TextModel

type Array = NDArray[np.floating]

TIMED_PROMPT_TOKENS, TIMED_NEW_TOKENS = 256, 32
TIMED_ROUNDS = 2


@dataclass(eq=False)
class Report:
    """One tenant's. After an error, nothing more is asked of it."""

    tenant: Tenant | None
    error: BaseException | None = None
    figures: dict[str, float] = field(default_factory=dict)
    # The KL divergence at each token, or 1 - the cosine for each text.
    distances: Array = field(default_factory=lambda: np.zeros(0))


@contextmanager
def _noting_failure(report: Report) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        report.error, report.tenant = error, None


def _for_each(
    plain: Report, others: Sequence[Report], do: Callable[[Report, Tenant], None]
) -> None:
    """The plain model goes first, and without it there is nothing to compare with."""
    for report in (plain, *others):
        if report.tenant and plain.tenant:
            with _noting_failure(report):
                do(report, report.tenant)


# Language models.


def windows_of(model: TextModel, text: str, length: int) -> list[list[int]]:
    """They do not overlap, and each starts with the tokens that the model puts before a text."""
    tokenizer = model.tokenizer()
    start = list(tokenizer.layouts[1][0].ids)
    tokens = tokenizer.encode(text, "text", add_special_tokens=False)
    step = max(1, min(length, model.max_length) - len(start))
    windows = [start + tokens[begin : begin + step] for begin in range(0, len(tokens), step)]
    if not windows or len(windows[0]) < 2:
        raise UsageError("the text must have two tokens or more")
    return [window for window in windows if len(window) > 1]


def score(plain: Report, others: Sequence[Report], windows: Sequence[Sequence[int]]) -> None:
    """Adds perplexity, KL divergence and top-1 agreement, over each window's tokens but its first.

    Only the plain model's log-probabilities for one window are kept.
    """
    tokens: dict[Report, list[_Token]] = {report: [] for report in (plain, *others)}

    def score_window(
        window: Sequence[int], kept: list[Array], report: Report, tenant: Tenant
    ) -> None:
        divergences: list[float] = []

        def add(logits: Tensor) -> None:
            for logprobs in to_numpy(logits[0].float().log_softmax(-1)):
                if report is plain:
                    kept.append(logprobs)
                divergences.append(_divergence(kept[len(divergences)], logprobs))

        completion = tenant._completion(window, max_new_tokens=0, prompt_logprobs=1, on_logits=add)
        tenant._do(partial(completion.work, on_piece=lambda _: None))
        # The last row of logits has no token to predict.
        for piece, divergence in zip(completion.prompt_pieces, divergences[:-1], strict=True):
            assert piece.logprob is not None and piece.top_logprobs
            tokens[report].append(_Token(piece.logprob, divergence, next(iter(piece.top_logprobs))))

    for window in windows:
        _for_each(plain, others, partial(score_window, window, []))

    def sum_up(report: Report, _: Tenant) -> None:
        logprobs, report.distances, likeliest = np.array(tokens[report]).T
        with np.errstate(over="ignore"):
            report.figures["perplexity"] = float(np.exp(-logprobs.mean()))
        report.figures["mean_kl"] = float(report.distances.mean())
        report.figures["max_kl"] = float(report.distances.max())
        agrees = likeliest == [each.likeliest for each in tokens[plain]]
        report.figures["top1_agreement"] = float(agrees.mean())

    _for_each(plain, others, sum_up)


class _Token(NamedTuple):
    logprob: float
    divergence: float
    likeliest: int


@np.errstate(all="ignore")
def _divergence(expected: Array, got: Array) -> float:
    """KL(expected || got), from log-probabilities."""
    if got is expected:
        return 0
    if len(got) < len(expected):  # An adapter may have fewer tokens than the model, or more.
        return math.inf
    chances = np.exp(expected)
    terms = np.where(chances > 0, chances * (expected - got[: len(expected)]), 0)
    return max(float(terms.sum()), 0)


def time_generation(plain: Report, others: Sequence[Report], window: Sequence[int]) -> None:
    """Adds the best rates of prefill and of decoding, for one request at a time."""

    def measure(report: Report, tenant: Tenant) -> None:
        context = tenant._text_model("generate").max_length
        prompt = window[: min(TIMED_PROMPT_TOKENS, context // 2)]
        count = min(TIMED_NEW_TOKENS + 1, context - len(prompt))
        completion = tenant._completion(
            prompt,
            max_new_tokens=count,
            ignore_eos=True,
            temperature=0,
            cache_salt=uuid.uuid4().hex,
        )
        times = [time.perf_counter()]
        tenant._do(partial(completion.work, on_piece=lambda _: times.append(time.perf_counter())))
        _keep_best(report, "prefill_tokens_per_s", len(prompt) / (times[1] - times[0]))
        if len(times) > 2:  # A handler may end the answer.
            _keep_best(report, "decode_tokens_per_s", (len(times) - 2) / (times[-1] - times[1]))

    for _ in range(TIMED_ROUNDS):
        _for_each(plain, others, measure)


def _keep_best(report: Report, name: str, rate: float) -> None:
    report.figures[name] = max(rate, report.figures.get(name, 0))


# Embedding models.


def compare_embeddings(plain: Report, others: Sequence[Report], texts: Sequence[str]) -> None:
    """Adds the cosines between each text's embedding and the plain model's, and the best rate."""
    expected: Array

    def measure(report: Report, tenant: Tenant) -> None:
        nonlocal expected
        start = time.perf_counter()
        vectors = to_numpy(tenant.embed(texts)).astype(np.float64)
        seconds = time.perf_counter() - start
        with np.errstate(all="ignore"):
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        if report is plain:
            expected = vectors
        # For unit vectors this is 1 - the cosine, and it is exactly 0 for equal ones.
        report.distances = np.square(vectors - expected).sum(1) / 2
        report.figures["mean_cosine"] = 1 - float(report.distances.mean())
        report.figures["min_cosine"] = 1 - float(report.distances.max())
        _keep_best(report, "texts_per_s", len(texts) / seconds)

    for _ in range(TIMED_ROUNDS):
        _for_each(plain, others, measure)
