"""Law 7 for KV caches and activations."""

import errno
import traceback

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from programs.descriptions import layered

import pyinterp
from pyinterp import _host
from pyinterp._engine import kv_cache, memory
from pyinterp._errors import TimedOut

from .helpers import bits, finished, generate, held_bytes, prompt


@pytest.fixture
def tokens_of_memory(llama, set_budget):
    def limit(count):
        set_budget(kv_caches=count * llama._decoder.bytes_per_token)

    return limit


def held_tokens(model):
    return held_bytes()[0] // model._decoder.bytes_per_token


def waiting_at(position, gate):
    return f"""
@pyinterp.after("aten::linear", where="lm_head")
def wait(*_):
    if {position} in pyinterp.current_request().positions:
        {gate.code}
"""


def test_a_chat_with_no_limit_holds_only_what_it_has_filled(start, llama, gate, tokens_of_memory):
    tokens_of_memory(768)
    tenant = start(llama, waiting_at(5, gate), concurrency=6)
    generations = [tenant.generate([n], ignore_eos=True) for n in range(6)]
    for _ in generations:
        gate.await_arrival()
    assert held_tokens(llama) == 6 * 32
    gate.open(6)
    assert [len(list(each)) for each in generations] == [383] * 6


def test_any_requests_all_finish_within_the_bound(start, llama, tokens_of_memory, monkeypatch):
    tokens_of_memory(400)
    tenants, most, evict = [start(llama) for _ in range(3)], [0], kv_cache._evict

    def evict_and_note(*args):
        evict(*args)
        most[0] = max(most[0], sum(each.held for each in (*kv_cache._active, *kv_cache._prefixes)))

    monkeypatch.setattr(kv_cache, "_evict", evict_and_note)
    request = st.tuples(st.integers(0, 2), st.integers(1, 100), st.integers(1, 100), st.booleans())

    @settings(max_examples=15, derandomize=True, deadline=None, database=None)
    @given(st.lists(request, min_size=4, max_size=16))
    def check(requests):
        started = [generate(tenants[t], prompt(n, seed=new % 2), new) for t, n, new, _ in requests]
        for generation, (_, _, new, cancels) in zip(started, requests, strict=True):
            assert generation.close() is None if cancels else len(bits(generation)) == new

    check()
    assert 300 < most[0] // llama._decoder.bytes_per_token <= 400


def test_one_tenant_cannot_take_the_memory_from_another(start, llama, gate, tokens_of_memory):
    tokens_of_memory(400)
    greedy = start(llama, waiting_at(190, gate), name="greedy", concurrency=2)
    holder = generate(greedy, prompt(190), 10)
    gate.await_arrival()
    with pytest.raises(TimedOut, match=r"memory for its KV cache \(PYINTERP_CACHE_BYTES"):
        finished(start(llama, name="greedy", timeout=0.5), prompt(190), 10)
    assert len(finished(start(llama), prompt(190), 10).bits) == 10
    gate.open()
    assert len(bits(holder)) == 10


def test_a_request_past_its_share_is_refused_at_once(start, llama, tokens_of_memory):
    tokens_of_memory(200)
    tenant = start(llama)
    assert len(list(tenant.generate([1], ignore_eos=True))) == 99
    with pytest.raises(ValueError, match=r"PYINTERP_CACHE_BYTES.*100 tokens"):
        tenant.generate([1], max_new_tokens=100)
    tokens_of_memory(1)
    with pytest.raises(ValueError, match="too little for any request") as caught:
        tenant.generate([1])
    assert caught.value.origin == "model"


def test_activations_have_a_limit_and_come_back(start, set_budget):
    set_budget(activations=8 << 20)
    tenant = start(pyinterp.load_model(layered(4, 64)))
    with pytest.raises(ValueError, match=r"more than the 4 MiB.*PYINTERP_MEMORY_BYTES") as caught:
        tenant.run(x=pyinterp.ones(20_000, 64))
    assert caught.value.origin == "request"
    for _ in range(20):
        assert tenant.run(x=pyinterp.ones(4_000, 64))["output"].shape == (4_000, 64)


def test_the_budget_is_shared_out(monkeypatch):
    monkeypatch.setenv(memory.VARIABLE, "4000")
    assert memory.budget.__wrapped__() == memory.Budget(2000, 1000, 1000)
    monkeypatch.setenv(memory.KV_VARIABLE, "2 GB")
    with pytest.raises(ValueError, match="PYINTERP_CACHE_BYTES must be a number of bytes"):
        memory.budget.__wrapped__()


def test_a_request_that_ends_with_no_file_descriptor_left_gives_its_cache_back(
    start, llama, monkeypatch
):
    def refuse(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    tenant = start(llama)
    monkeypatch.setattr(memory, "open", refuse, raising=False)
    assert len(tenant.score(prompt(40))) == 39 and held_tokens(llama) == 0


@pytest.mark.parametrize("share", [True, False])
def test_an_error_that_is_kept_holds_no_kv_cache(start, llama, share):
    tenant = start(llama, "pyinterp.after('aten::linear', lambda *_: 1 / 0)", share=share)
    with pytest.raises(ZeroDivisionError) as raised:
        finished(tenant, prompt(40))
    held = []
    for frame, _ in traceback.walk_tb(raised.tb):
        held += [
            value for each, _ in traceback.walk_stack(frame) for value in each.f_locals.values()
        ]
    assert not [each for each in held if isinstance(each, _host.Task | _host.Request)]


def test_a_request_that_waits_for_a_stuck_ones_memory_holds_up_no_other_tenant(
    start, llama, gate, tokens_of_memory
):
    tokens_of_memory(400)
    source = f"""
pyinterp.current_tenant().declare(pure=True, request_params={{"at": -1}})

@pyinterp.override("pyinterp::sample")
def sample(base, logits):
    if pyinterp.current_request().positions.stop == pyinterp.current_request().params["at"]:
        {gate.code}
    return base(logits)
"""
    tenant, other = start(llama, source), start(llama, timeout=20)
    starved = generate(tenant.with_params(at=5), prompt(5), 190)
    gate.await_arrival()
    stuck = generate(tenant.with_params(at=190), prompt(190, seed=1), 2)
    gate.await_arrival()
    stuck._request.stopped_by = TimedOut()
    assert len(finished(other, prompt(40)).bits) == 4
    gate.open(2)
    assert len(bits(starved)) == 190
