"""RMS norm, rotary embedding and attention over a cache: fused, they give what the nodes give."""

import numpy as np
import pytest

import pyinterp
from pyinterp._C import fused_nodes
from pyinterp.nn import functional as F

from .archives import close, randn


def tensor(*shape, dtype=pyinterp.float32, seed=0):
    return pyinterp.from_dlpack(randn(*shape, seed=seed)).to(dtype)


def fused_and_plain(function, *inputs):
    """The traced function's result, how many of its nodes were fused, and the eager result."""
    program = pyinterp.trace_program(function, *inputs)
    before = fused_nodes()
    result = program(*inputs)
    return result, fused_nodes() - before, function(*inputs)


def agree(result, expected):
    assert (result.dtype, result.stride()) == (expected.dtype, expected.stride())
    # One bfloat16 step, for a sum that fell on the other side of a rounding.
    close(result.float(), expected.float(), 2**-8 if result.dtype is pyinterp.bfloat16 else 1e-5)


aten = pyinterp.ops.aten
DTYPES = [pyinterp.float32, pyinterp.bfloat16]


def rms_norm(x, weight, dim=-1):
    variance = aten.mean.dim(aten.pow.Tensor_Scalar(x, 2), [dim], True)
    y = aten.mul.Tensor(x, aten.rsqrt(aten.add.Tensor(variance, 1e-5)))
    return aten.mul.Tensor(weight, aten.to.dtype(y, weight.dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("columns", [1, 7, 64, 577])
def test_rms_norm(dtype, columns):
    x, weight = tensor(2, 3, columns), tensor(columns, dtype=dtype)
    result, fused, expected = fused_and_plain(rms_norm, x, weight)
    agree(result, expected)
    assert fused == 7


@pytest.mark.parametrize("columns", [8, 11])
def test_a_norm_of_transposed_or_split_heads_has_the_bits_of_each_token_alone(columns):
    def norm_heads(x, weight):
        return rms_norm(aten.transpose.int(aten.slice.Tensor(x, 3, 0, 8), 1, 2), weight)

    x, weight = tensor(1, 9, 4, columns), tensor(8)
    result, _, expected = fused_and_plain(norm_heads, x, weight)
    agree(result, expected)
    alone = [fused_and_plain(norm_heads, x[:, i : i + 1], weight)[0] for i in range(9)]
    assert result.equal(pyinterp.cat(alone, 2))


def test_a_norm_over_another_dimension_or_with_a_wider_weight_is_not_mistaken_for_it():
    result, fused, expected = fused_and_plain(
        lambda x, w: rms_norm(x, w, dim=0), tensor(4, 4), tensor(4)
    )
    agree(result, expected)
    assert fused == 0
    result, fused, expected = fused_and_plain(rms_norm, tensor(4, 4), tensor(4, 1))
    agree(result, expected)
    assert fused == 5


def rotary(x, cos, sin, half=None):
    x = aten.transpose.int(x, 1, 2)
    half = half or x.shape[-1] // 2
    straight = aten.mul.Tensor(x, cos)
    lower, upper = aten.slice.Tensor(x, 3, 0, half), aten.slice.Tensor(x, 3, half, 2**63 - 1)
    return aten.add.Tensor(straight, aten.mul.Tensor(aten.cat([aten.neg(upper), lower], -1), sin))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("features", [2, 10, 64])
def test_rotary_embedding(dtype, features):
    cos, sin = (tensor(1, 1, 5, features, dtype=dtype, seed=seed) for seed in (1, 2))
    x = tensor(2, 5, 3, features, dtype=dtype)
    result, fused, expected = fused_and_plain(rotary, x, cos, sin)
    agree(result, expected)
    assert fused == 7


def test_unequal_halves_run_node_by_node():
    inputs = tensor(1, 2, 2, 8), tensor(8, seed=1), tensor(8, seed=2)
    result, fused, expected = fused_and_plain(lambda *a: rotary(*a, half=3), *inputs)
    agree(result, expected)
    assert fused == 0


def repeat_heads(x, times):
    batch, heads, *rest = x.shape
    repeated = aten.expand(aten.unsqueeze(x, 2), [batch, heads, times, *rest])
    return aten.reshape(repeated, [batch, heads * times, *rest])


def attention(q, k, v, mask):
    return aten.scaled_dot_product_attention(q, repeat_heads(k, 3), repeat_heads(v, 3), mask)


def cache_inputs(queries, filled, features, dtype):
    q = tensor(2, 6, queries, features, dtype=dtype)
    k, v = (tensor(2, 2, 100, features, dtype=dtype, seed=seed) for seed in (1, 2))
    mask = pyinterp.arange(100) <= pyinterp.arange(filled - queries, filled).unsqueeze(1)
    return q, k, v, mask


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("features", [8, 16, 80, 128])
@pytest.mark.parametrize(("queries", "filled"), [(1, 1), (1, 35), (1, 100), (5, 5), (5, 67)])
def test_attention_over_a_cache(dtype, features, queries, filled):
    q, k, v, mask = inputs = cache_inputs(queries, filled, features, dtype)
    result, fused, expected = fused_and_plain(attention, *inputs)
    agree(result, expected)
    assert fused == 7

    scores = q.double() @ repeat_heads(k, 3).double().mT / features**0.5
    formula = F.softmax(scores.masked_fill(~mask, -np.inf), -1) @ repeat_heads(v, 3).double()
    close(result.double(), formula, 2**-8 if dtype is pyinterp.bfloat16 else 1e-5)


@pytest.mark.parametrize("queries", [1, 4])
def test_the_empty_part_of_a_cache_is_not_read(queries):
    q, k, v, mask = cache_inputs(queries, 40, 16, pyinterp.float32)
    program = pyinterp.trace_program(attention, q, k, v, mask)
    expected = program(q, k, v, mask)
    k[:, :, 40:] = v[:, :, 40:] = np.nan
    assert program(q, k, v, mask).equal(expected)
    assert attention(q, k, v, mask).equal(expected)


def test_a_query_that_may_see_nothing_gives_zeros():
    q, k, v, mask = cache_inputs(1, 40, 16, pyinterp.float32)
    result, _, expected = fused_and_plain(attention, q, k, v, pyinterp.zeros_like(mask))
    assert result.equal(expected) and not result.any()
