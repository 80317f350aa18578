"""What a handler can see of its request, and law 8: what it keeps belongs to that request."""

import sys
from pathlib import Path

import numpy as np
import pytest
from programs.descriptions import layered
from text.folders import embedding_folder

import pyinterp
from pyinterp._errors import origin_of

from .helpers import bits, finished, generate, prompt

EXAMPLES = Path(__file__).parents[2] / "examples" / "requests"
X = pyinterp.ones(1, 64)
SCALING = """
pyinterp.current_tenant().declare(pure=True, request_params={"by": 1.0, "label": None})
assert pyinterp.current_request() is None

@pyinterp.after("aten::linear", where=pyinterp.current_tenant().params["where"])
def scale(y, *_):
    request = pyinterp.current_request()
    request.emit("before", y)
    return y.mul_(request.params["by"])
"""


@pytest.fixture(scope="module")
def mlp():
    return pyinterp.load_model(layered(4, 64))


def test_a_handler_sees_its_requests_tokens_and_positions(start, llama):
    source = """
@pyinterp.after("aten::linear", where="lm_head")
def note(*_):
    r = pyinterp.current_request()
    r.state["steps"] = r.state.get("steps", 0) + 1
    span = r.positions.start, r.positions.stop
    r.emit("seen", (*span, r.tokens, r.prompt_tokens, r.state["steps"]))
    r.emit("id", r.id)
"""
    tenant = start(llama, source)
    first, second = (finished(tenant, prompt(40), 2) for _ in range(2))
    tokens = tuple(prompt(40))
    assert first.outputs["seen"] == second.outputs["seen"]
    assert first.outputs["seen"] == [
        (0, 32, tokens, 40, 1),
        (32, 40, tokens, 40, 2),
        (40, 41, (*tokens, first.tokens[0]), 40, 3),
    ]
    assert len({*first.outputs["id"], *second.outputs["id"]}) == 2


def test_params_and_emitted_tensors_go_with_run_and_embed(start, mlp, tmp_path):
    tenant = start(mlp, SCALING, params={"where": "layers.3.down"})
    plain, tripled = tenant.run(x=X), tenant.with_params(by=3).submit(x=X).result()
    assert list(plain) == ["output", "before"] and plain["before"].equal(tripled["before"])
    np.testing.assert_allclose(tripled["output"] - plain["output"], 2 * plain["before"], atol=1e-5)

    embedder, outputs = (
        start(embedding_folder(tmp_path / "e"), SCALING, params={"where": "proj"}),
        {},
    )
    doubled = embedder.with_params(by=2.0).embed("ab", outputs=outputs)
    assert doubled.equal(embedder.embed("ab") * 2) and outputs["before"][0].shape == (1, 2, 16)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"bye": 1}, "unknown request param 'bye'; the tenant declares by, label"),
        ({"by": "2"}, "'by' must be a number"),
        ({"by": True}, "'by' must be a number"),
        ({"label": X}, "'label' must be None, a bool"),
    ],
)
def test_a_wrong_param_is_the_requests_error(start, mlp, params, message):
    tenant = start(mlp, SCALING, params={"where": "layers.3.down"})
    with pytest.raises(ValueError, match=message) as caught:
        tenant.with_params(**params).run(x=X)
    assert caught.value.origin == "request"


def test_what_is_declared_later_holds_from_the_next_request(start, mlp):
    tenant = start(mlp)
    tenant.interpreter.exec(
        "import pyinterp; pyinterp.current_tenant().declare(request_params={'a': 1})"
    )
    with pytest.raises(ValueError, match="must be an integer"):
        tenant.with_params(a=0.5).run(x=X)
    assert tenant.with_params(a=2).run(x=X) and tenant.request_params == {"a": 1}


def test_emit_takes_only_tensors_and_plain_data(start, llama):
    source = "pyinterp.after('aten::linear', lambda *_: pyinterp.current_request().emit('a', {1}))"
    with pytest.raises(TypeError, match="emit takes tensors") as caught:
        finished(start(llama, source), [1])
    assert caught.value.origin == "override"


KEEPING = """
import contextvars, threading, weakref
pyinterp.current_tenant().declare(pure=True, request_params={"n": 0})
local, variable = threading.local(), contextvars.ContextVar("variable")
variable.set("from the file")
alive = __import__('__main__').alive = weakref.WeakSet()
class Kept: pass

@pyinterp.after("aten::linear", where="*.0.self_attn.q_proj")
def keep(*_):
    request = pyinterp.current_request()
    if request.positions.start == 0:
        assert not vars(local) and not request.state and variable.get() == "from the file"
        assert not pyinterp.is_autocast_enabled("cpu") and pyinterp.is_grad_enabled() == grad
        local.n = request.state["n"] = request.params["n"]
        variable.set(request.params["n"])
        alive.add(kept := Kept())
        local.kept = request.state["kept"] = kept
        if request.params["n"] % 2:
            pyinterp.exclude_keys("ADInplaceOrView").__enter__()
            request.state["keys"] = pyinterp._C.local_keys()

@pyinterp.after("aten::linear", where="lm_head")
def use(*_):
    request = pyinterp.current_request()
    same_keys = pyinterp._C.local_keys() == request.state.get("keys", keys)
    request.emit("found", (local.n, request.state["n"], variable.get(), same_keys))

grad, keys = pyinterp.is_grad_enabled(), pyinterp._C.local_keys()
"""


@pytest.mark.parametrize("share", [True, False])
def test_what_a_handler_keeps_is_its_requests_and_ends_with_it(start, llama, share):
    tenant = start(llama, KEEPING, share=share, concurrency=8)
    generations = [generate(tenant.with_params(n=n), [n], 20) for n in range(24)]
    for n, generation in enumerate(generations):
        assert len(bits(generation)) == 20
        assert generation.outputs["found"] == [(n, n, n, True)] * 20
    if sys._is_gil_enabled():  # Without it, CPython puts off freeing what threads have shared.
        assert tenant.interpreter.eval("len(alive)") == 0


def test_a_block_that_a_hook_leaves_open_ends_with_its_request(start, mlp):
    source = """
pyinterp.current_tenant().declare(request_params={"spoil": False})

@pyinterp.after("aten::linear", where="layers.1.up")
def spoil(*_):
    if pyinterp.current_request().params["spoil"]:
        pyinterp.override("aten::relu", lambda base, x: x).__enter__()
        pyinterp.autocast("cpu").__enter__()
"""
    tenant = start(mlp, source)
    before = tenant.run(x=X)["output"]
    assert not tenant.with_params(spoil=True).run(x=X)["output"].equal(before)
    assert tenant.run(x=X)["output"].equal(before)


def test_a_request_that_was_kept_cannot_be_used_by_the_next(start, mlp):
    source = """
kept = []
@pyinterp.after("aten::linear", where="layers.0.up")
def keep(*_):
    kept.append(pyinterp.current_request())
    kept[0].emit("a", 1)
"""
    tenant = start(mlp, source)
    assert tenant.run(x=X)["a"].item() == 1
    with pytest.raises(RuntimeError, match="do not keep it"):
        tenant.run(x=X)


def test_a_registration_during_a_request_needs_the_interpreter_to_itself(start, mlp):
    source = """
@pyinterp.override_module("layers.1")
def layer(base, x):
    with pyinterp.override("aten::relu", lambda base, x: x * 0):
        return base(x)
"""
    assert start(mlp, source).run(x=X)
    with pytest.raises(RuntimeError, match=r"several requests at once.*current_request\(\)"):
        start(mlp, source, concurrency=2).run(x=X)


def test_inputs_are_as_they_were_when_they_were_submitted(start, mlp, gate):
    tenant = start(
        mlp, f"pyinterp.after('aten::relu', lambda *_: ({gate.code}) and None, where='layers.0')"
    )
    x = np.ones((1, 64), np.float32)
    first = tenant.submit(x=x)
    gate.await_arrival()
    second = tenant.submit(x=x)
    x *= 5
    gate.open(2)
    assert first.result()["output"].equal(second.result()["output"])


def test_the_probe_gives_its_scores_and_stops_a_generation(start, llama):
    params = {"where": "*.1.mlp.down_proj", "direction": [0.05] * 64}
    tenant = start(llama, file=EXAMPLES / "probe.py", params=params)
    whole = finished(tenant, prompt(70), 30)
    scores = whole.outputs["probe"]
    assert len(scores) == 30 and whole.finish_reason == "length"
    top = scores.index(max(scores))
    stopped = finished(tenant.with_params(limit=max(scores) * (1 - 1e-9)), prompt(70), 31)
    assert (stopped.tokens, stopped.finish_reason) == (whole.tokens[: top + 1], "stop")


def test_the_sampler_example_keeps_the_tokens_near_the_top(start, llama):
    tenant, plain = start(llama, file=EXAMPLES / "top_n_sigma.py"), start(llama)
    hot = {"temperature": 50, "seed": 1}
    assert finished(tenant.with_params(n=0), [5], 12, **hot).bits == finished(plain, [5], 12).bits
    assert (
        finished(tenant.with_params(n=99), [5], 12, **hot).bits
        == finished(plain, [5], 12, **hot).bits
    )


def test_numpys_numbers_are_params_too(start, mlp):
    tenant = start(mlp, SCALING, params={"where": "layers.3.down"})
    expected = tenant.with_params(by=2).run(x=X)["output"]
    for by in (np.float64(2), np.float32(2), np.int64(2)):
        assert tenant.with_params(by=by).run(x=X)["output"].equal(expected)


def test_a_default_that_is_no_plain_data_is_named(start, mlp):
    with pytest.raises(ValueError, match=r"request param 'direction' must be.*Tensor"):
        start(
            mlp, "pyinterp.current_tenant().declare(request_params={'direction': pyinterp.ones(2)})"
        )


def test_a_handlers_stop_iteration_is_blamed_on_it(start, mlp):
    tenant = start(mlp, "pyinterp.after('aten::linear', lambda *_: next(iter(())))")
    with pytest.raises(RuntimeError, match="raised StopIteration") as raised:
        tenant.run(x=X)
    assert origin_of(raised.value) == "override"
