"""How far tenants' answers are from the plain model's on a text, and how fast they come."""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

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


@dataclass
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
    rows: dict[int, list[Array]] = {id(report): [] for report in (plain, *others)}

    def score_window(
        window: Sequence[int], kept: list[Array], report: Report, tenant: Tenant
    ) -> None:
        done = 0

        def add(logits: Tensor) -> None:
            nonlocal done
            following = np.array(window[done + 1 : done + 1 + logits.shape[1]], np.int64)
            logprobs = _log_softmax(to_numpy(logits)[0, : len(following)])
            if report is plain:
                kept.extend(logprobs)
            if len(following):
                expected = np.stack(kept[done : done + len(following)])
                rows[id(report)].append(_token_figures(expected, logprobs, following))
            done += len(following)

        completion = tenant._completion(window, max_new_tokens=0, prompt_logprobs=0, on_logits=add)
        tenant._do(partial(completion.work, on_piece=lambda _: None))

    for window in windows:
        _for_each(plain, others, partial(score_window, window, []))

    def sum_up(report: Report, _: Tenant) -> None:
        losses, report.distances, agrees = np.concatenate(rows[id(report)], axis=1)
        with np.errstate(over="ignore"):
            report.figures["perplexity"] = float(np.exp(losses.mean()))
        report.figures["mean_kl"] = float(report.distances.mean())
        report.figures["max_kl"] = float(report.distances.max())
        report.figures["top1_agreement"] = float(agrees.mean())

    _for_each(plain, others, sum_up)


@np.errstate(all="ignore")
def _log_softmax(logits: Array) -> Array:
    shifted = logits.astype(np.float32) - logits.max(1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(1, keepdims=True))
    return np.asarray(shifted)


@np.errstate(all="ignore")
def _token_figures(expected: Array, got: Array, tokens: NDArray[np.int64]) -> Array:
    """Three rows: each token's loss, KL(expected || got), and whether the likeliest agree."""
    agrees = expected.argmax(1) == got.argmax(1)
    # An adapter may have more tokens than the model, or fewer.
    if (missing := expected.shape[1] - got.shape[1]) > 0:
        got = np.pad(got, [(0, 0), (0, missing)], constant_values=-np.inf)
    chances = np.exp(expected)
    terms = chances * (expected - got[:, : expected.shape[1]])
    divergences = np.maximum(terms.sum(1, where=chances > 0, dtype=np.float64), 0)
    return np.array([-got[np.arange(len(tokens)), tokens], divergences, agrees], np.float64)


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
