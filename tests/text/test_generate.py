"""Tenant.generate, on a tiny model whose answers NumPy can work out."""

import threading

import numpy as np
import pytest
from engine.helpers import held_bytes
from programs.archives import close

from pyinterp._errors import TimedOut
from pyinterp._tenants import completion
from pyinterp.text.errors import ContextError

from .folders import END, causal_folder, expected_logits

CHAT = [{"role": "user", "content": "hi"}]
# Counts the calls of the model, and spins in the one that `params` names.
COUNTING = """
import __main__
calls = __main__.calls = []

@pyinterp.override("aten::embedding")
def embedding(base, weight, ids, *rest):
    calls.append(ids.shape[0])
    while len(calls) == pyinterp.current_tenant().params.get("stuck_at"):
        pass
    return base(weight, ids, *rest)
"""


def text_of(pieces):
    return "".join(piece.text for piece in pieces)


@pytest.fixture
def saying(start, tmp_path):
    """A tenant that answers the prompt ">" with the given bytes."""
    return lambda reply: start(causal_folder(tmp_path / "scripted", script=b">" + reply))


@pytest.mark.parametrize("length", [1, 32, 65])
def test_greedy_tokens_are_those_of_a_model_with_no_cache(plain, length):
    tokens, logits = [(7 * index) % 256 for index in range(length)], []
    pieces = list(plain._generate(tokens, max_new_tokens=6, on_logits=logits.append))
    for piece, row in zip(pieces, logits, strict=True):
        expected = expected_logits(tokens)
        close(row.numpy().reshape(-1)[97:123], expected[97:123], 1e-4)
        assert piece[:2] == (chr(expected.argmax()), expected.argmax())
        tokens.append(piece.token)


def test_text_ids_and_chat_are_the_same_prompt(plain):
    ids = [*b"user: hi", END, *b"assistant: "]
    runs = []
    for prompt in (CHAT, "user: hi<end>assistant: ", ids, np.array(ids)):
        runs.append([])
        stream = plain._generate(prompt, max_new_tokens=4, on_logits=runs[-1].append)
        assert len(text_of(stream)) == 4
        assert (stream.prompt_tokens, stream.new_tokens) == (len(ids), 4)
        assert stream.finish_reason == "length"
        np.testing.assert_array_equal(runs[-1], runs[0])


def test_a_tenant_with_handlers_gets_its_prompt_in_chunks_of_a_fixed_size(start, letters):
    tenant = start(letters, COUNTING)
    list(tenant.generate("x" * (2 * 32 + 5), max_new_tokens=3))
    assert tenant.interpreter.eval("calls") == [32, 32, 5, 1, 1]


def test_no_character_is_split_and_the_end_token_stops(saying):
    tenant = saying("é€😀!".encode())
    stream = tenant.generate(">")
    pieces = list(stream)
    assert [piece.text for piece in pieces] == ["", "é", "", "", "€", "", "", "", "😀", "!", ""]
    assert (pieces[-1].token, stream.finish_reason) == (END, "stop")
    assert text_of(tenant.generate(">", max_new_tokens=3)) == "é\N{REPLACEMENT CHARACTER}"


@pytest.mark.parametrize(
    ("stop", "text", "count"),
    [
        ("aab", "xa", 5),
        (["zz", "b€"], "xaaa", 8),
        (["ab", "aab"], "xa", 5),
        ("€ and more", "xaaab€ a", 11),
    ],
)
def test_stop_strings_are_left_out(saying, stop, text, count):
    stream = saying("xaaab€ a".encode()).generate(">", stop=stop)
    assert (text_of(stream), stream.new_tokens, stream.finish_reason) == (text, count, "stop")


@pytest.mark.parametrize(
    ("stop", "text"), [("<end>", "a"), ("<end>c", "ab"), ("b<end>", "a"), ("<end>z", "abcd")]
)
def test_a_stop_string_may_spell_a_special_token(start, tmp_path, stop, text):
    folder = causal_folder(tmp_path / "model", script=[*b">a", END, *b"b", END, *b"cd"])
    (folder / "generation_config.json").write_text('{"eos_token_id": 0}')
    (folder / "tokenizer_config.json").write_text("{}")
    assert text_of(start(folder).generate(">", max_new_tokens=7, stop=stop)) == text


def test_a_seed_fixes_the_text_whatever_the_tenant_overrides(start, letters, plain):
    def sample(tenant, seed):
        options = {"temperature": 3, "top_p": 0.95, "top_k": 20, "seed": seed}
        return text_of(tenant.generate("a", max_new_tokens=30, **options))

    hostile = start(
        letters,
        "for name in 'argmax topk sort multinomial cumsum rand uniform_'.split():\n"
        "    pyinterp.override('aten::' + name)(lambda *args, **kwargs: 1 / 0)",
    )
    assert sample(plain, 1) == sample(plain, 1) == sample(hostile, 1)
    assert len({sample(plain, seed) for seed in (1, -1, 2, None, None)}) == 5


def test_interleaved_generations_keep_their_own_state(start, letters, plain):
    negated = start(letters, "pyinterp.override('aten::linear')(lambda base, *a: -base(*a))")
    busy = start(letters, concurrency=2)
    jobs = [(negated, "one"), (busy, "one"), (busy, "two")]
    alone = [list(tenant.generate(prompt, max_new_tokens=20)) for tenant, prompt in jobs]
    streams = [tenant.generate(prompt, max_new_tokens=20) for tenant, prompt in jobs]
    assert list(zip(*streams, strict=True)) == list(zip(*alone, strict=True))
    assert alone[0] != alone[1] == list(plain.generate("one", max_new_tokens=20))


def test_the_context_is_a_limit(plain):
    stream = plain.generate("x" * 250)
    assert (len(list(stream)), stream.finish_reason) == (6, "length")
    for prompt, count, message in [
        ("x" * 250, 7, "room for 6 new ones, not 7"),
        ("x" * 256, None, "leave no room"),
        ("x" * 10_000_000, 1, "10000000 characters"),
        ([1] * 257, 1, "it got 257"),
        (CHAT * 257, 1, "257 messages"),
    ]:
        with pytest.raises(ContextError, match=f"context is 256 tokens.*{message}"):
            plain.generate(prompt, max_new_tokens=count)


@pytest.mark.parametrize(
    ("parameter", "value", "message"),
    [
        ("prompt", "", "no tokens"),
        ("prompt", b"ab", "not bytes"),
        ("prompt", [257], "no token id from 0 to 256"),
        ("prompt", ["two", "texts"], "no token id"),
        ("prompt", [{"role": "user"}], "message 0 must be a dict"),
        ("prompt", [{"role": "king", "content": ""}], "unknown role king"),
        ("prompt", [CHAT[0] | {"file": print}], "more than JSON"),
        ("max_new_tokens", 0, "1 or more"),
        ("max_new_tokens", True, "1 or more"),
        ("temperature", float("nan"), "0 or more"),
        ("top_p", 1.5, "0 to 1"),
        ("top_k", -2, "1 or more"),
        ("seed", "1", "an integer"),
        ("stop", [""], "1 to 1000 characters"),
        ("stop", ["a"] * 17, "up to 16"),
    ],
)
def test_a_bad_argument_is_named_at_the_call(plain, parameter, value, message):
    with pytest.raises(ValueError, match=message) as caught:
        plain.generate(**{"prompt": "a", parameter: value})
    assert (caught.value.origin, caught.value.parameter) == ("request", parameter)


def test_leaving_the_loop_cancels_the_request_and_keeps_the_interpreter(start, letters):
    tenant, left, seen = start(letters, COUNTING), threading.Event(), []

    def hold_the_second_step(logits):
        seen.append(logits)
        if len(seen) == 2:
            left.wait()

    stream = tenant._generate("a", on_logits=hold_the_second_step)
    waiting = tenant.generate("b")
    del waiting
    for _ in stream:
        break
    left.set()
    assert list(stream) == []
    assert len(list(tenant.generate("a", max_new_tokens=1))) == 1
    assert len(tenant.interpreter.eval("calls")) <= 3
    assert held_bytes()[0] == 0


def test_leaving_the_loop_interrupts_a_step_that_is_stuck(start, letters, monkeypatch):
    monkeypatch.setattr(completion, "PATIENCE_SECONDS", 0.01)
    tenant = start(letters, COUNTING, params={"stuck_at": 3})
    with tenant.generate("a") as stream:
        next(stream)
        interpreter = tenant.interpreter
        while interpreter.eval("len(calls)") < 3:
            pass
    assert len(list(tenant.generate("a", max_new_tokens=1))) == 1


def test_a_failure_reaches_the_reader_after_the_pieces_before_it(start, letters):
    stream = start(letters, COUNTING, params={"stuck_at": 3}, timeout=1).generate("a")
    assert len([next(stream), next(stream)]) == 2
    with pytest.raises(TimedOut):
        next(stream)
    broken = start(letters, "pyinterp.override('aten::linear')(lambda base, *a: base(*a) / 0 * 0)")
    with pytest.raises(RuntimeError, match="the logits are nan"):
        list(broken.generate("a"))
