"""The C++ hook that adds a LoRA update: its bits, its precisions, and who sees its calls."""

import itertools
from contextlib import nullcontext

import numpy as np
import pytest

import pyinterp
from pyinterp.nn.functional import linear
from pyinterp.recipes._adapter import LayerHook
from pyinterp.utils._python_dispatch import TorchDispatchMode

DTYPES = [pyinterp.float32, pyinterp.bfloat16, pyinterp.float16]
PRECISIONS = [None, "bf16", "int8", "int4"]


class Layer:
    """A layer of zeros, so that its result is the update alone."""

    def __init__(self, seed, dtype=pyinterp.float32, inputs=70, rank=6, outputs=90, dora=False):
        self.random = np.random.default_rng(seed)
        self.weight = pyinterp.zeros(outputs, inputs).freeze()
        self.down, self.up = self.draw(rank, inputs).to(dtype), self.draw(rank, outputs).to(dtype)
        self.gain, self.shift = (self.draw(outputs) if dora else None for _ in range(2))

    def draw(self, *shape):
        return pyinterp.tensor(self.random.standard_normal(shape, np.float32))

    def hook(self):
        update = self.down.freeze(), self.up.freeze(), 0.5, self.gain, self.shift
        return LayerHook(("layer", "aten::linear", self.weight), update)._start_and_keep()

    def __call__(self, x):
        return pyinterp.module_scope("layer")(linear)(x, self.weight)

    def expected(self, x):
        y = x.double() @ self.down.double().T @ self.up.double() * 0.5
        return y if self.gain is None else y * self.gain + self.shift


def error(got, expected):
    return ((got.double() - expected).abs().max() / expected.abs().max()).item()


def at(precision):
    return pyinterp.recipes.precision(precision) if precision else nullcontext()


@pytest.mark.parametrize(("dtype", "precision"), list(itertools.product(DTYPES, PRECISIONS)))
def test_a_row_is_right_and_has_the_same_bits_among_any_others(dtype, precision):
    sizes = np.random.default_rng(0).integers(1, [200, 20, 200, 80], (12, 4)).tolist()
    for seed, (inputs, rank, outputs, rows) in enumerate([*sizes, [40, 300, 40, 5]]):
        layer = Layer(seed, dtype, inputs, rank, outputs, dora=seed % 2)
        x = layer.draw(rows, inputs)
        with layer.hook() as hook, at(precision):
            together, alone = layer(x), pyinterp.stack([layer(row) for row in x])
            assert hook.calls == rows + 1
        assert together.equal(alone)
        assert error(together, layer.expected(x)) < (0.03 if precision else 1e-5)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("operator", ["aten::linear", "aten::mm", "aten::add.Tensor"])
def test_a_handler_sees_the_inner_calls_and_changes_no_answer(operator, precision):
    layer = Layer(1, rank=32, dora=True)
    x = layer.draw(3, 70)
    with pyinterp.override(operator, lambda *_, **__: NotImplemented) as without_adapter:
        layer(x)
    with layer.hook(), at(precision):
        fused = layer(x)
        with pyinterp.override(operator, lambda *_, **__: NotImplemented) as handler:
            assert error(layer(x), fused.double()) < 1e-5
    assert handler.calls == without_adapter.calls + 2


def test_an_override_or_a_precision_that_comes_later_applies_and_then_ends():
    layer = Layer(7)
    x = layer.draw(1, 70)
    with layer.hook():
        first = layer(x)
        with at("int8"):
            assert 1e-4 < error(layer(x), first.double()) < 0.03
        assert layer(x).equal(first)
        with pyinterp.override("aten::mm", lambda base, a, b: base(a, b) * 2):
            assert error(layer(x), first.double() * 4) < 1e-5
        assert layer(x).equal(first)


def test_an_update_that_is_not_finite_stays_so_in_int8():
    layer = Layer(2)
    layer.down[0, 0] = float("nan")
    with layer.hook(), at("int8"):
        assert layer(layer.draw(1, 70)).isnan().all()


def test_a_result_that_an_earlier_hook_keeps_is_left_as_it_is():
    layer, kept = Layer(3), pyinterp.zeros(1, 90)
    with pyinterp.after("aten::linear", lambda *_: kept), layer.hook():
        assert layer(layer.draw(1, 70)).any()
    assert not kept.any()


EYE = pyinterp.eye(8)
OVERRIDES = {
    "after its base": lambda base, x, w: linear(base(x, w), EYE),
    "before its base": lambda base, x, w: base(linear(x, EYE), w),
    "with the layer's weight": lambda base, x, w: linear(linear(x, w), EYE),
    "giving its base another weight": lambda base, x, w: base(x, w.clone()),
}


@pytest.mark.parametrize("override", OVERRIDES.values(), ids=OVERRIDES)
def test_the_update_is_added_once_whatever_else_a_module_override_multiplies(override):
    layer = Layer(4, inputs=8, outputs=8)
    x = layer.draw(2, 8)
    with layer.hook(), pyinterp.override_module("layer", override):
        assert error(layer(x), layer.expected(x)) < 1e-5


def test_the_update_is_added_once_whatever_else_a_kernel_multiplies():
    layer = Layer(5, inputs=8, outputs=8)
    x, bias = layer.draw(2, 8), pyinterp.zeros(8)
    rotate = pyinterp.override("aten::addmm", lambda base, b, x, w: base(b, linear(x, EYE), w))
    with layer.hook(), rotate, pyinterp.module_scope("layer"):
        assert error(linear(x, layer.weight, bias), layer.expected(x)) < 1e-5
        assert rotate.calls == 1


class CopyingWeights(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is pyinterp.ops.aten.linear.default:
            args = args[0], args[1].clone()
        return func(*args, **kwargs or {})


@pytest.mark.parametrize("converter", [CopyingWeights, lambda: pyinterp.autocast("cpu")])
def test_the_update_is_added_when_the_weight_was_converted_on_the_way(converter):
    layer = Layer(6)
    x = layer.draw(2, 70)
    with layer.hook(), pyinterp.override_module("layer", lambda base, *a: base(*a)), converter():
        got = layer(x)
    assert error(got, layer.expected(x)) < 0.03
