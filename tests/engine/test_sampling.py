"""`pyinterp::sample`, and what changes the logits before it."""

from collections import Counter

import numpy as np
import pytest

import pyinterp

from .helpers import finished

CHANCES = np.array([0.15, 0.5, 0.05, 0.3, 0])
GIVEN = """
pyinterp.current_tenant().declare(pure=True, request_params={"draws": 0})
logits = pyinterp.tensor([0.15, 0.5, 0.05, 0.3, 0]).log()

@pyinterp.override("pyinterp::sample")
def sample(base, row):
    request = pyinterp.current_request()
    request.emit("tokens", [base(logits) for _ in range(request.params["draws"])])
    request.emit("logits", row)
    return 7
"""


@pytest.fixture(scope="module")
def tenant(llama):
    with pyinterp.Tenant(llama, setup=lambda: exec("import pyinterp" + GIVEN, {})) as tenant:
        yield tenant


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, CHANCES),
        ({"temperature": 0.5, "top_k": 99}, CHANCES**2),
        ({"top_k": 3}, [0.15, 0.5, 0, 0.3, 0]),
        ({"top_p": 0.7}, [0, 0.5, 0, 0.3, 0]),
        ({"top_p": 0.6, "top_k": 2}, [0, 1, 0, 0, 0]),  # top_p counts what top_k leaves
        ({"top_p": 0}, [0, 1, 0, 0, 0]),
        ({"min_p": 0.2}, [0.15, 0.5, 0, 0.3, 0]),
        ({"temperature": 1e-320}, [0, 1, 0, 0, 0]),
    ],
)
def test_tokens_come_as_often_as_they_should(tenant, options, weights):
    drawn = finished(tenant.with_params(draws=3000), [1], 1, seed=0, **{"temperature": 1} | options)
    counts = Counter(drawn.outputs["tokens"][0])
    assert set(counts) == set(np.flatnonzero(weights))
    shares = [counts[token] / 3000 for token in range(5)]
    np.testing.assert_allclose(shares, np.divide(weights, sum(weights)), atol=0.03)


def test_penalties_and_biases_come_before_the_operator_and_leave_the_logprobs(tenant):
    plain = finished(tenant, [1, 2, 2], 3)
    options = {"presence_penalty": 0.5, "frequency_penalty": 0.25, "logit_bias": {9: -3}}
    changed = finished(tenant, [1, 2, 2], 3, repetition_penalty=2, **options)
    assert changed.bits == plain.bits and plain.tokens == [7, 7, 7]
    expected = plain.outputs["logits"][2].numpy().copy()
    for token in (1, 2, 7):
        expected[token] *= 2 if expected[token] < 0 else 0.5
    expected[7] -= 0.5 + 2 * 0.25
    expected[9] -= 3
    np.testing.assert_allclose(changed.outputs["logits"][2], expected, atol=1e-6)


def test_logprobs_are_of_the_models_distribution(tenant):
    generation = finished(tenant, [1, 2], 1, temperature=0.1)
    logprobs = generation.outputs["logits"][0].double().log_softmax(-1).numpy()
    [(token, logprob, top)] = generation.bits
    assert list(top) == np.argsort(-logprobs, kind="stable")[:3].tolist()
    np.testing.assert_allclose([logprob, *top.values()], logprobs[[token, *top]], atol=1e-5)


def test_outside_a_request_it_picks_the_first_of_the_likeliest():
    logits = np.random.default_rng(0).integers(0, 50, 1000).astype(np.float32)
    assert pyinterp.ops.pyinterp.sample(pyinterp.tensor(logits)) == logits.argmax()
    logits[777] = np.nan
    with pytest.raises(RuntimeError, match="the logits are nan"):
        pyinterp.ops.pyinterp.sample(pyinterp.tensor(logits))


def test_a_sampler_that_picks_no_token_is_blamed(start, llama):
    tenant = start(llama, "pyinterp.override('pyinterp::sample', lambda base, logits: 257)")
    with pytest.raises(RuntimeError, match="picked 257, which is no token id") as caught:
        finished(tenant, [1])
    assert caught.value.origin == "override"
