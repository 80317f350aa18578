"""Law 6: logits have the same bits whatever the batch, the chunks, the cache and the threads."""

import dataclasses
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
from compatibility.format_1 import NAMES
from hypothesis import given, settings
from hypothesis import strategies as st

import pyinterp
from pyinterp._engine import kv_cache, memory
from pyinterp._tenants import completion
from pyinterp.recipes._precision import NAMES as PRECISIONS

from .helpers import bits, finished, gathering, generate, prompt

NEW = 5
STEERING = """
import pyinterp
pyinterp.current_tenant().declare(pure=True)
pyinterp.after("aten::linear", lambda y, *_: y * 1.5, where="*.0.mlp")
pyinterp.after("aten::addmm", lambda y, *_, **__: y * 1.5, where="*.0.mlp")
"""
# Each request: its tenant, its prompt's length, where that leaves the common prefix, and whether
# it waits for the requests before it.
REQUESTS = st.lists(
    st.tuples(st.integers(0, 1), st.integers(1, 330), st.integers(0, 330), st.booleans()),
    min_size=2,
    max_size=7,
)


def logits_of(tenant, tokens, **options):
    rows = []
    generation = tenant._generate(
        tokens, max_new_tokens=NEW, ignore_eos=True, on_logits=rows.append, **options
    )
    return lambda: [row.numpy().tobytes() for row in (list(generation), rows)[1]]


@pytest.mark.parametrize(
    ("name", "precision"),
    [(name, None) for name in NAMES] + [("llama", precision) for precision in PRECISIONS],
)
def test_logits_have_the_same_bits_in_any_mix(folders, name, precision):
    model, reused = pyinterp.load_model(folders / name), []
    setups = [None, partial(exec, STEERING, {})]

    with ExitStack() as stack:

        def tenants(**options):
            made = (pyinterp.Tenant(model, precision=precision, setup=s, **options) for s in setups)
            return [stack.enter_context(each) for each in made]

        alone, together = tenants(share=False), tenants()

        @settings(max_examples=12, derandomize=True, deadline=None, database=None)
        @given(REQUESTS, st.sampled_from([1, 7, 17, 64, 256]), st.integers(1, 2), st.booleans())
        def check(requests, chunk, threads, is_short_of_memory):
            prompts = [
                (prompt(fork) + prompt(length, seed=fork))[:length]
                for _, length, fork, _ in requests
            ]
            expected = [
                logits_of(alone[index], tokens, cache_salt=str(np.random.random()))()
                for (index, *_), tokens in zip(requests, prompts, strict=True)
            ]
            for tenant in together:
                tenant.interpreter.call(pyinterp.set_num_threads, threads)
            budget = memory.budget()
            if is_short_of_memory:
                budget = dataclasses.replace(budget, kv_caches=700 * model._decoder.bytes_per_token)
            with (
                patch.object(completion, "CHUNK_TOKENS", chunk),
                patch.object(kv_cache, "WORTH_SHARING", 1),
                patch.object(memory, "budget", lambda: budget),
            ):
                running = []
                for (index, _, _, waits), tokens in zip(requests, prompts, strict=True):
                    if waits:
                        [each() for each in running]
                    running.append(logits_of(together[index], tokens))
                assert [each() for each in running] == expected
                reused.append(finished(together[requests[-1][0]], prompts[-1]).cached_tokens)

        check()
        for length in range(1, 6):
            prompts = [prompt(length, seed) for seed in range(3)]
            with gathering(model):
                running = [logits_of(together[0], tokens) for tokens in prompts]
            found = [each() for each in running]
            assert found == [logits_of(alone[0], tokens)() for tokens in prompts]
    assert max(reused) > 32 and max(model._scheduler.batch_sizes) > 1


@pytest.mark.parametrize("precision", [None, *PRECISIONS])
def test_score_gives_the_logprobs_of_decoding(start, llama, precision):
    tenant = start(llama, precision=precision)
    generation = finished(tenant, prompt(120), 150, temperature=1, seed=3)
    scores = tenant.score(prompt(120) + generation.tokens)
    assert scores.shape == (269,)
    assert scores[119:].tolist() == [logprob for _, logprob, _ in generation.bits]


def test_a_model_that_gives_one_row_is_scored_a_token_at_a_time(start, folders):
    model = pyinterp.load_model(folders / "gemma2")
    expected = start(model).score(prompt(40)).tolist()
    assert model._decoder.scores_many
    model._decoder = model._decoder._replace(scores_many=False)
    assert start(model).score(prompt(40)).tolist() == expected


def test_a_seed_covers_the_sampler_and_the_handlers_draws(start, llama):
    noise = "pyinterp.after('aten::linear', lambda y, *_: y + pyinterp.randn_like(y))"
    tenant = start(llama, noise, concurrency=4)
    generations = [generate(tenant, prompt(40), 8, temperature=1, seed=s) for s in (1, 2, 1, None)]
    first, other, again, unseeded = map(bits, generations)
    assert first == again and first != other and first != unseeded


def test_the_files_seed_decides_the_draws_of_requests_that_have_none(start, llama):
    noise = "pyinterp.manual_seed(5)\n"
    noise += "pyinterp.after('aten::linear', lambda y, *_: y + pyinterp.randn_like(y))"
    one, two = (
        [finished(t, [1]).bits for _ in range(2)] for t in (start(llama, noise) for _ in "ab")
    )
    assert one == two and one[0] != one[1]
