"""Matmuls in lower precisions: their values at every edge of their tiles, and their isolation."""

import itertools

import numpy as np
import pytest

import pyinterp
import pyinterp.nn.functional as F
from pyinterp.recipes import precision

from .test_nn_loops import run_on

aten = pyinterp.ops.aten
random = np.random.default_rng(0)
each_precision = pytest.mark.parametrize("name", ["int8", "int4", "bf16"])
ROWS = [*range(1, 10), 13, 17, 150]
SHAPES = [(33, 40), (64, 16), (100, 71), (577, 130), (1100, 65)]  # (k, n)


def normal(*shape):
    return pyinterp.tensor(random.standard_normal(shape, np.float32))


def integers(*shape, low=-128, high=127):
    return random.integers(low, high, shape, endpoint=True)


def relative_error(actual, expected):
    return ((actual - expected).abs().max() / expected.abs().max()).item()


@pytest.mark.parametrize("name", ["int8", "bf16"])
@pytest.mark.parametrize(("k", "n"), SHAPES)
def test_values_that_the_precision_holds_are_multiplied_exactly(name, k, n):
    # Each 32 activations and each column reach 127, so no scale loses anything.
    weight, x, bias = (
        integers(n, k, low=-3, high=3),
        integers(max(ROWS), k, low=-3, high=3),
        integers(n),
    )
    weight[:, -1], x[:, ::32] = 127, -127
    frozen = pyinterp.tensor(weight).float().freeze()
    with precision(name):
        for rows in ROWS:
            actual = F.linear(
                pyinterp.tensor(x[:rows]).float(), frozen, pyinterp.tensor(bias).float()
            )
            # 15-bit activations have a scale of 127 / 16383, which is no power of two.
            np.testing.assert_allclose(actual, x[:rows] @ weight.T + bias, rtol=0, atol=0.05)


@pytest.mark.parametrize(
    ("name", "least", "most"), [("int8", 1e-3, 2e-2), ("int4", 1e-3, 0.15), ("bf16", 1e-4, 5e-3)]
)
def test_every_kind_of_product_takes_the_precision(name, least, most):
    x, w, image = normal(2, 5, 96), normal(48, 96).freeze(), normal(2, 24, 9, 9)
    filters, bias = normal(40, 24, 3, 3).freeze(), normal(48)
    halves, reverse = normal(48, 12, 3, 3).freeze(), normal(24, 20, 3, 3).freeze()
    for call in [
        lambda: F.linear(x, w, bias),
        lambda: x.transpose(0, 1) @ w.T,
        lambda: x[0, 0] @ w.T,
        lambda: pyinterp.addmm(bias, x[0], w.T, beta=0.5, alpha=2),
        lambda: pyinterp.baddbmm(bias, x, w.T.expand(2, 96, 48)),
        lambda: F.conv2d(image, filters, stride=2, padding=1),
        lambda: F.conv2d(image, halves, bias, groups=2),
        lambda: F.conv_transpose2d(image, reverse),
    ]:
        full = call()
        with precision(name):
            lowered = call()
        assert lowered.dtype == full.dtype
        assert least < relative_error(lowered, full) < most
        assert call().equal(full)


@each_precision
def test_only_frozen_weights_of_some_size_are_converted(name):
    x = normal(4, 64)
    for right in [normal(64, 64), normal(64, 8).freeze(), normal(64, 64).double().freeze()]:
        left = x.to(right.dtype)
        full = left @ right
        with precision(name):
            assert (left @ right).equal(full)


@pytest.mark.parametrize("name", [None, "int8", "int4", "bf16"])
@pytest.mark.parametrize(("k", "n"), [*SHAPES, (300, 8), (8, 300)])
def test_a_row_has_the_same_bits_in_any_batch(name, k, n):
    x, weight, bias = normal(max(ROWS), k), normal(n, k).freeze(), normal(n)
    x[1] *= 1e4
    group = precision(name) if name else None
    try:
        alone = pyinterp.cat([F.linear(row[None], weight, bias) for row in x])
        for rows in ROWS:
            assert F.linear(x[:rows], weight, bias).equal(alone[:rows])
    finally:
        if group:
            group.remove()


@pytest.mark.parametrize(("k", "n"), SHAPES)
def test_int4_multiplies_by_the_weights_that_it_rounded_to(k, n):
    weight, x = normal(n, k).freeze(), normal(max(ROWS), k)
    with precision("int4"):
        rounded = F.linear(pyinterp.eye(k), weight)  # One activation in a block loses nothing.
        lowered = F.linear(x, weight)
    assert 0.04 < (rounded - weight.T).std() < 0.078  # Rounding to the nearest of 16 gives 0.08.
    assert relative_error(lowered, x @ rounded) < 0.015


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
def test_int4_keeps_blocks_that_are_hard_to_fit(scale):
    weight = random.standard_normal((64, 128), np.float32)
    weight[0], weight[1], weight[2], weight[3] = 0, 1, -3, 1 + weight[3] / 100
    weight[4, :64], weight[5, 1:] = 0, 0
    with precision("int4"):
        rounded = F.linear(pyinterp.eye(128), pyinterp.tensor(weight * scale).freeze())
    error = np.abs(np.asarray(rounded.T) / scale - weight)
    assert (error.max(1) <= 0.15 * np.abs(weight).max(1)).all()


def test_in_int4_an_input_with_large_weights_costs_the_others_nothing():
    weight, x = normal(256, 256), normal(8, 256)
    weight[:, ::32] *= 50
    x[:, ::32] = 0
    with precision("int4"):
        lowered = F.linear(x, weight.clone().freeze())
    assert relative_error(lowered, F.linear(x, weight)) < 0.12  # With no scale for it, over 0.8.


@each_precision
def test_the_threads_that_pack_a_weight_change_no_bit(name):
    x, weight, threads = normal(3, 1024), normal(1500, 1024), pyinterp.get_num_threads()
    with precision(name):
        expected = F.linear(x, weight.clone().freeze())
        pyinterp.set_num_threads(1)
        try:
            assert F.linear(x, weight.clone().freeze()).equal(expected)
        finally:
            pyinterp.set_num_threads(threads)


@pytest.mark.parametrize(("name", "least", "most"), [("int8", 1e-4, 5e-3), ("int4", 0.02, 0.1)])
def test_a_vocabulary_is_looked_up_in_the_precision(name, least, most):
    table, ids = normal(30_000, 256).freeze(), pyinterp.tensor([[7, 29_999, 0]])
    with precision(name):
        assert least < relative_error(F.embedding(ids, table), table[ids]) < most
        assert F.embedding(ids % 512, table[:512]).equal(table[ids % 512])


def test_an_outlier_costs_the_rest_of_its_row_little():
    x, weight = normal(1, 1024), normal(64, 1024)
    x[0, 0], weight[:, 0] = 100, 0
    with precision("int8"):
        lowered = F.linear(x, weight.clone().freeze())
    assert relative_error(lowered, F.linear(x, weight)) < 0.08  # One 8-bit scale gives over 0.2.


@each_precision
@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
def test_a_value_that_is_not_finite_spoils_its_own_row_or_column(name, bad):
    x, weight = normal(5, 64), normal(32, 64)
    x[1, 3], weight[2, 7] = bad, bad
    x[4], weight[9] = 0, 0
    with precision(name):
        finite = np.isfinite(F.linear(x, weight.freeze()))
    expected = np.ones((5, 32), bool)
    expected[1], expected[:, 2] = False, False
    assert (finite == expected).all()


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_int_mm_is_exact(dtype):
    limits = np.iinfo(dtype)
    for m, (k, n) in itertools.product([1, 2, 3, 7, 150], [(0, 3), (1, 1), *SHAPES, (3000, 20)]):
        a, b = integers(m, k, low=limits.min, high=limits.max), integers(n, k)
        a[0], b[0] = limits.min or limits.max, -128  # The largest sum is past float32's integers.
        left, right = pyinterp.tensor(a.astype(dtype)), pyinterp.tensor(b.astype(np.int8))
        for operand in (right.T.contiguous(), right.freeze().T):
            actual = aten._int_mm(left, operand)
            assert actual.dtype == pyinterp.int32
            assert actual.tolist() == (a @ b.T).tolist()


def test_an_int8_weight_multiplies_as_its_float32_copy_would():
    for m, (k, n) in itertools.product(ROWS, SHAPES):
        x, weight, scales = normal(m, k), pyinterp.tensor(integers(n, k).astype(np.int8)), normal(n)
        assert aten._weight_int8pack_mm(x, weight, scales).equal(x @ weight.float().T * scales)


def test_autocast_gives_a_frozen_weight_the_bits_of_a_writable_one():
    x, weight, bias = normal(7, 200), normal(90, 200), normal(90)
    with pyinterp.autocast("cpu"):
        expected = F.linear(x, weight, bias)
        weight, bias = weight.clone().freeze(), bias.clone().freeze()
        assert expected.dtype == pyinterp.bfloat16
        assert F.linear(x, weight, bias).equal(expected)
        seen = []
        with pyinterp.override(
            "aten::_to_copy", lambda base, x, **k: seen.append(x.shape) or base(x, **k)
        ):
            assert F.linear(x, weight, bias).equal(expected)
    assert (90, 200) in seen


def test_an_unknown_precision_is_refused():
    with pytest.raises(ValueError, match='"int4" or "bf16", got \'int3\''):
        precision("int3")


def two_layers(x, first, second):
    with pyinterp.module_scope("first"):
        x = F.gelu(F.linear(x, first))
    with pyinterp.module_scope("second"):
        return F.linear(x, second) + x


def test_each_tenant_has_its_own_precision_in_a_fused_program():
    x, first, second = normal(6, 64), normal(64, 64).freeze(), normal(64, 64).freeze()
    program = pyinterp.trace_program(lambda x: two_layers(x, first, second), x)
    results = []
    for arguments in [(), ("int8",), ("bf16",), ("int8", "second"), ("int4",), ("int4", "first")]:
        with pyinterp.Interpreter() as tenant:
            if arguments:
                tenant.exec(f"import pyinterp.recipes; pyinterp.recipes.precision(*{arguments})")
            results.append(tenant.call(program, x))
            assert program(x).equal(results[0])
        if arguments:
            with precision(*arguments):
                assert relative_error(results[-1], two_layers(x, first, second)) < 1e-5
                before = pyinterp._C.fused_nodes()
                assert program(x).equal(results[-1])
                assert pyinterp._C.fused_nodes() > before
    assert not any(a.equal(b) for a, b in itertools.combinations(results, 2))


def test_a_precision_is_listed_and_stacks_with_other_overrides():
    x, weight = normal(3, 64), normal(64, 64).freeze()
    with precision("int8"):
        assert {"aten::mm", "aten::convolution"} <= {r.op for r in pyinterp.registrations()}
        lowered = x @ weight
        with pyinterp.override("aten::mm", lambda base, a, b: -base(a, b)):
            assert (x @ weight).equal(-lowered)
    assert not pyinterp.registrations()


@pytest.mark.parametrize("capability", ["baseline", "avx2"])
def test_the_same_on_a_narrower_instruction_set(capability):
    run_on(capability, __file__)


def test_an_earlier_override_stays_above_a_precision():
    x, weight = pyinterp.randn(2, 64), pyinterp.randn(64, 64).freeze()
    with pyinterp.recipes.precision("int8"):
        low = x.mm(weight)
    with (
        pyinterp.override("aten::mm", lambda base, a, b: -base(a, b)),
        pyinterp.recipes.precision("int8"),
    ):
        assert x.mm(weight).equal(-low)
    assert not low.equal(x.mm(weight))
