"""A program's modules: where its calls are, cutting one out, and what that leaves fused."""

from contextlib import ExitStack

import numpy as np
import pytest

import pyinterp

from .archives import close, randn
from .descriptions import Builder, by_hand, fused_nodes, layered

X = randn(2, 32)
both_forms = pytest.mark.parametrize("decomposed", [False, True])


def doubling(wanted):
    return lambda path, value: value * 2 if path == wanted else value


def test_modules_are_listed_with_their_boundaries():
    modules = {module.path: module for module in layered(1).modules}
    assert list(modules) == ["", "layers.0", "layers.0.up", "layers.0.act", "layers.0.down"]
    layer, act = modules["layers.0"], modules["layers.0.act"]
    assert (layer.type, layer.parent, layer.inputs, layer.obstacle) == ("Layer", "", ("x",), None)
    assert (act.inputs, act.outputs) == (modules["layers.0.up"].outputs, ("v1",))
    assert modules[""].parent is None


def test_a_handler_knows_its_module_and_its_variants_weights():
    seen = []

    def look(result, *args):
        module = pyinterp.current_module()
        seen.append((module.path, module.type, module.weights["bias"].tolist()[0]))

    variant = layered().with_weights({"layers.1.up.bias": np.full(32, 7, np.float32)})
    with pyinterp.after("aten::linear", look, where="layers.1.up"):
        variant(X)
    assert seen == [("layers.1.up", "Linear", 7)]
    assert pyinterp.current_module() is None


@both_forms
def test_one_overridden_layer_leaves_the_others_fused(decomposed):
    program = layered(decomposed=decomposed)
    everything, _ = fused_nodes(program, X)
    with pyinterp.override("aten::relu", lambda base, x: base(x) * 2, where="layers.1"):
        count, result = fused_nodes(program, X)
    assert count == everything - 1
    close(result, by_hand(program, X, doubling("layers.1.act")))


@both_forms
def test_a_hook_sees_the_product_before_its_epilogue(decomposed):
    program, seen = layered(decomposed=decomposed), []

    def double(result, *args):
        seen.append((result.min().item(), [arg.shape for arg in args]))
        return result * 2

    everything, _ = fused_nodes(program, X)
    with pyinterp.after("aten::addmm" if decomposed else "aten::linear", double, where="*.0.up"):
        count, result = fused_nodes(program, X)
    [(least, shapes)] = seen
    assert least < 0
    assert shapes == ([(32,), (2, 32), (32, 32)] if decomposed else [(2, 32), (32, 32), (32,)])
    assert count == everything - 1  # Only the relu ran apart.
    close(result, by_hand(program, X, doubling("layers.0.up")))


def test_an_override_made_during_a_run_applies_to_the_rest_of_it():
    program = layered()
    with ExitStack() as stack:

        def register(*_):
            stack.enter_context(pyinterp.override("aten::relu", lambda base, x: base(x) * 2))

        stack.enter_context(pyinterp.after("aten::linear", register, where="layers.1.down"))
        close(program(X), by_hand(program, X, doubling("layers.2.act")))


def test_a_hook_inside_a_composite_is_not_skipped():
    program = layered()
    with pyinterp.after("aten::addmm", lambda result, *args: result * 2, where="*.2.down"):
        close(program(X), by_hand(program, X, doubling("layers.2.down")))


@both_forms
@pytest.mark.parametrize("path", ["layers.1", "layers.1.up", "layers.1.act", "layers.1.down"])
def test_no_fusion_crosses_an_overridden_module(path, decomposed):
    program = layered(decomposed=decomposed)
    with pyinterp.override_module(path, lambda base, x: base(x) * 2) as override:
        close(program(X), by_hand(program, X, doubling(path)))
        assert override.calls == 1


def test_base_may_run_twice_on_other_inputs_with_overrides_inside():
    program, single = layered(1), layered(1)
    with (
        pyinterp.override_module("layers.0", lambda base, x: base(base(x))),
        pyinterp.override_module(type="ReLU", func=lambda base, x: base(x) * 2),
    ):
        result = program(X)
    change = doubling("layers.0.act")
    close(result, by_hand(single, by_hand(single, X, change), change))


def test_a_module_override_stays_in_its_interpreter():
    program = layered()
    with pyinterp.Interpreter() as tenant:
        tenant.exec("import pyinterp; pyinterp.override_module(type='Layer')(lambda base, x: x)")
        close(tenant.call(program, X), X)
        close(program(X), by_hand(program, X))


def test_each_call_of_a_module_is_replaced():
    b = Builder()
    x = b.input("x", 1)
    for _ in range(2):
        with b.module("shared"):
            x = b.call("neg", x)
    program = b.build(x)
    assert [module.path for module in program.modules] == ["shared"]
    with pyinterp.override_module("shared", lambda base, x: x * 3):
        assert program(pyinterp.ones(1)).tolist() == [9]


def test_sizes_are_recomputed_and_state_is_no_input():
    b = Builder()
    x, y = b.input("x", 1), b.input("y", 1)
    counted = b.call("add_.Tensor", b.weight("m.calls", [0.0]), 1)
    with b.module("m"):
        doubled = b.call("cat", [y, x])
        length = b.call("sym_size.int", doubled, 0)
        again = b.call("add_.Tensor", counted, 1)
        negated = b.call("neg", x)
    program = b.build((b.call("view", doubled, [1, length]), negated, b.call("clone", again)))
    [module] = program.modules
    assert (module.inputs, module.outputs) == (("y", "x"), (doubled.decode(), negated.decode()))

    def replace(base, y, x):
        pyinterp.current_module().weights["calls"].add_(10)
        return y, x

    with pyinterp.override_module("m", replace):
        results = program.instantiate()(pyinterp.ones(1), pyinterp.zeros(3))
    assert [result.tolist() for result in results] == [[[0, 0, 0]], [1], [11]]


def test_a_module_in_pieces_is_refused_with_the_reason():
    b = Builder()
    with b.module("split") as call:
        x = b.call("neg", b.input("x", 1))
    with b.module("other"):
        x = b.call("abs", x)
    with b.module("split", again=call):
        program = b.build(b.call("neg", x))
    assert "aten::abs of 'other' runs between" in program.modules[0].obstacle
    with (
        pyinterp.override_module("split", lambda base, x: x),
        pytest.raises(RuntimeError, match=r"test_modules\.py.*cannot replace 'split'.*consecutive"),
    ):
        program(pyinterp.ones(1))


def test_a_wrong_result_names_the_override():
    with (
        pyinterp.override_module("layers.0.act", lambda base, x: 3),
        pytest.raises(TypeError, match=r"test_modules\.py.*tensor as output 0 of 'layers\.0\.act'"),
    ):
        layered()(X)


def test_a_scoped_override_never_sees_channels_last():
    b, strides = Builder(), []
    x = b.call("conv2d", b.input("x", 4), b.weight("w", randn(4, 3, 1, 1)))
    with b.module("pool"):
        program = b.build(b.call("max_pool2d", x, [2, 2]))

    def look(base, x, *args):
        strides.append(x.stride())
        return base(x, *args)

    for register in (
        lambda: pyinterp.override("aten::max_pool2d", look, where="pool"),
        lambda: pyinterp.override_module("pool", look),
    ):
        with register():
            program(randn(1, 3, 2, 2))
    assert strides == [(16, 4, 2, 1)] * 2


def test_the_profile_shows_fused_stretches_in_their_modules():
    program = layered(1)
    with pyinterp.profile() as profile:
        program(X)
    assert {(row.operator, row.module) for row in profile.rows(by="both")} == {
        ("fused linear+relu", "layers.0.up"),
        ("fused linear+add", "layers.0.down"),
    }


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ([], "there is no module 0"),
        ([{"path": "a", "type": "A", "parent": 0}], "there is no module 0"),
        ([{"path": "a", "type": "A", "parent": i - 1 if i else None} for i in range(300)], "deep"),
    ],
)
def test_inconsistent_modules_are_refused(modules, message):
    b = Builder()
    with b.module("a"):
        result = b.call("neg", b.input("x", 1))
    with pytest.raises(ValueError, match=message):
        b.build(result, modules=modules)
