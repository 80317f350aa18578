"""Which requests take the start of their KV cache from another."""

import pytest

import pyinterp
from pyinterp import _host

from .helpers import bits, finished, generate, held_bytes, prompt

DECLARE = "pyinterp.current_tenant().declare(pure=True, request_params={'by': 1.0})\n"


def hook(expression, where="*.0.mlp.down_proj"):
    return f"""
@pyinterp.after("aten::linear", where={where!r})
def hook(y, *_):
    request = pyinterp.current_request()
    return {expression}
"""


def test_a_chats_next_turn_computes_only_what_is_new(start, llama):
    tenant = start(llama)
    first = finished(tenant, prompt(100), 20)
    history = prompt(100) + first.tokens + prompt(10, seed=1)
    second = finished(tenant, history)
    assert (first.cached_tokens, second.cached_tokens) == (0, 119)
    assert second.bits == finished(start(llama), history).bits


def test_conversations_with_one_system_prompt_all_keep_their_history(start, llama):
    tenant = start(llama)
    chats = [prompt(100) + prompt(60, seed) for seed in (1, 2, 3)]
    assert [finished(tenant, chat).cached_tokens for chat in chats] == [0, 100, 100]
    assert [finished(tenant, chat).cached_tokens for chat in chats] == [159] * 3


def test_requests_that_come_together_compute_their_prompt_once(start, llama, gate):
    tenant = start(llama, DECLARE + hook(f"y if request.positions.start else ({gate.code}) and y"))
    first = generate(tenant, prompt(300))
    gate.await_arrival()
    others = [generate(tenant, prompt(300)) for _ in range(3)]
    gate.open()
    expected = bits(first)
    assert [(bits(each), each.cached_tokens) for each in others] == [(expected, 288)] * 3


def stopping_at_320(gates):
    """Holds a request up there, in its first layer, if `gates` has one for its number of tokens."""
    codes = {count: gate.code for count, gate in gates.items()}
    wait = f"eval({codes}.get(len(request.tokens), '0'))"
    return DECLARE + hook(f"({wait}, y)[1] if request.positions.start == 320 else y")


def test_attention_reads_a_common_prefix_from_the_oldest_request(start, llama, gate, monkeypatch):
    source, tokens = stopping_at_320({321: gate}), prompt(320) + prompt(10, seed=1)
    expected = finished(start(llama, source), tokens).bits
    tenant = start(llama, source, concurrency=2)
    with generate(tenant, prompt(320)):
        gate.await_arrival()
        copy = _host.copy_positions

        def copy_but_lose_256(ours, theirs, dim, count):
            copy(ours, theirs, dim, count)
            copy(ours, pyinterp.zeros_like(ours), dim, 256)

        monkeypatch.setattr(_host, "copy_positions", copy_but_lose_256)
        assert finished(tenant, tokens).bits == expected
        gate.open()


def test_a_cache_is_not_overwritten_while_a_step_reads_it(start, llama, gate, other_gate):
    tokens = prompt(320) + prompt(10, seed=1)
    expected = finished(start(llama, stopping_at_320({})), tokens).bits
    tenant = start(llama, stopping_at_320({321: gate, 330: other_gate}), concurrency=2)
    leader = generate(tenant, prompt(320), 2)
    gate.await_arrival()
    follower = generate(tenant, tokens)
    other_gate.await_arrival()
    gate.open()
    bits(leader)
    # This would take over the leader's cache, and write from 288 on.
    assert finished(tenant, prompt(288) + prompt(20, seed=2)).cached_tokens == 288
    other_gate.open()
    assert bits(follower) == expected


def test_nothing_is_reused_across_tenants_salts_or_params(start, llama):
    source = DECLARE + hook("y * request.params['by']")
    tenant, tokens = start(llama, source), prompt(70)
    assert [finished(tenant, tokens).cached_tokens for _ in range(2)] == [0, 64]
    assert finished(start(llama, source), tokens).cached_tokens == 0
    assert finished(tenant, tokens, cache_salt="a").cached_tokens == 0
    assert [finished(tenant.with_params(by=2), tokens).cached_tokens for _ in range(2)] == [0, 64]


@pytest.mark.parametrize(
    ("source", "cached"),
    [
        (hook("y"), 0),
        (DECLARE + hook("y + len(request.positions) * 0"), 96),
        (DECLARE + hook("y + pyinterp.rand_like(y)"), 0),
        (DECLARE + hook("(y + pyinterp.rand_like(y), pyinterp.manual_seed(0))[0]"), 0),
        (DECLARE + hook("y + pyinterp.ops.pyinterp.sample(y.flatten())"), 0),
        (DECLARE + hook("y + len(request.tokens)"), 0),
        (DECLARE + hook("request.state.get('a')"), 0),
        (DECLARE + hook("request.emit('a', 1) if 40 in request.positions else y"), 32),
        (
            DECLARE + "pyinterp.override('pyinterp::sample', "
            "lambda base, x: pyinterp.current_request().emit('a', 1) or base(x))",
            96,
        ),
        ("pyinterp.recipes.precision('int8', where='*.mlp')", 99),
    ],
)
def test_only_steps_that_depend_on_tokens_and_params_are_reused(start, llama, source, cached):
    tenant = start(llama, source)
    assert [finished(tenant, prompt(100)).cached_tokens for _ in range(2)] == [0, cached]


def test_a_later_registration_ends_purity_for_as_long_as_it_lasts(start, llama):
    tenant = start(llama, DECLARE + hook("y * 2"))
    before = finished(tenant, prompt(70))
    tenant.interpreter.exec("import pyinterp; h = pyinterp.after('aten::linear', lambda y, *_: -y)")
    changed = [finished(tenant, prompt(70)) for _ in range(2)]
    assert [each.cached_tokens for each in changed] == [0, 0] and changed[0].bits != before.bits
    tenant.interpreter.exec("h.remove()")
    again = [finished(tenant, prompt(70)) for _ in range(2)]
    assert [(each.cached_tokens, each.bits) for each in again] == [
        (0, before.bits),
        (64, before.bits),
    ]


def test_a_change_to_the_base_ends_every_prefix(start, llama):
    tenant = start(llama)
    finished(tenant, prompt(70))
    with pyinterp.library.Library("prefix_test", "DEF", scope="process") as library:
        library.define("f(Tensor x) -> Tensor")
        assert finished(tenant, prompt(70)).cached_tokens == 0


def test_the_least_recently_used_prefix_goes_first(start, llama, set_budget):
    set_budget(kv_caches=350 * llama._decoder.bytes_per_token)
    tenant = start(llama)
    a, b, c, d = ([seed, *prompt(95, seed)] for seed in range(4))
    cached = [finished(tenant, each).cached_tokens for each in (a, b, c, a, d, a, c, b)]
    assert cached == [0, 0, 0, 95, 0, 95, 95, 0]


def leave_near_copies(tenant, tokens, count):
    """As `n` does. A request that scores its prompt takes over no cache."""
    for index in range(count):
        finished(tenant, tokens, prompt_logprobs=0, logit_bias={index: 100})


def test_prefixes_that_a_later_one_nearly_repeats_go_first(start, llama, set_budget):
    set_budget(kv_caches=400 * llama._decoder.bytes_per_token)
    tenant, old = start(llama), [1, *prompt(89, 1)]
    finished(tenant, old)
    leave_near_copies(tenant, prompt(60), 4)
    finished(tenant, [2, *prompt(89, 2)])
    assert finished(tenant, old).cached_tokens == 89


def test_a_prefix_is_copied_into_a_cache_that_a_later_one_nearly_repeats(start, llama):
    tenant, system = start(llama), [1, *prompt(79, 1)]
    leave_near_copies(tenant, prompt(100), 2)
    finished(tenant, system + prompt(40, 2))
    before, chat = held_bytes(), system + prompt(40, 3)
    copied = finished(tenant, chat)
    assert copied.cached_tokens == 80
    assert held_bytes()[1] - before[1] == (120 - 100) * llama._decoder.bytes_per_token
    assert copied.bits == finished(start(llama), chat).bits
    assert finished(tenant, prompt(100)).cached_tokens == 99


def test_a_request_that_is_repeated_leaves_one_prefix(start, llama):
    tenant, held = start(llama), []
    for _ in range(3):
        finished(tenant, prompt(40), 60)
        held.append(held_bytes())
    assert held == held[:1] * 3


def test_a_tenant_that_closes_takes_its_prefixes_along(start, llama):
    before, tenant = held_bytes(), start(llama)
    finished(tenant, prompt(70))
    assert held_bytes()[1] > before[1]
    tenant.close()
    assert held_bytes() == before


def test_a_files_declaration_does_not_cover_what_setup_adds(start, llama):
    def setup():
        pyinterp.after("aten::linear", lambda y, *_: y)

    def declaring_setup():
        setup()
        pyinterp.current_tenant().declare(pure=True)

    for function, cached in ((lambda: None, 64), (setup, 0), (declaring_setup, 64)):
        tenant = start(llama, DECLARE + hook("y"), setup=function)
        assert [finished(tenant, prompt(70)).cached_tokens for _ in range(2)] == [0, cached]


def test_a_list_in_params_carries_nothing_from_step_to_step(start, llama):
    source = """
pyinterp.current_tenant().declare(pure=True, request_params={"seen": []})

@pyinterp.after("aten::linear", where="*.0.mlp.down_proj")
def count(y, *_):
    seen = pyinterp.current_request().params["seen"]
    seen.append(None)
    return y + len(seen)
"""
    tenant = start(llama, source)
    cold, warm = finished(tenant, prompt(100)), finished(tenant, prompt(100))
    assert warm.cached_tokens == 96 and warm.bits == cold.bits
