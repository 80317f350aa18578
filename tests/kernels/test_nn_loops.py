"""The vectorised loops against NumPy, at every edge of their tiles and on every instruction set."""

import ctypes
import itertools
import math
import mmap
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import pyinterp

aten = pyinterp.ops.aten
random = np.random.default_rng(0)
both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
LENGTHS = [*range(1, 36), 63, 64, 65, 1100]


def fenced(dtype, *shape):
    """A random array that ends where unreadable memory starts, so a read past it is fatal."""
    values = random.uniform(-1, 1, shape).astype(dtype)
    size = -(-values.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory[size:].ctypes.data), 1, 0) == 0
    array = memory[size - values.nbytes : size].view(dtype).reshape(shape)
    array[...] = values
    return array


def call(op, *args, **kwargs):
    args = [pyinterp.from_dlpack(a) if isinstance(a, np.ndarray) else a for a in args]
    return np.from_dlpack(op(*args, **kwargs))


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    tolerance = 30 * np.finfo(actual.dtype).eps * max(np.abs(expected).max(), 1)
    assert np.abs(actual - expected).max() <= tolerance


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True), dtype=float)
    return powers / powers.sum(-1, keepdims=True)


@both_dtypes
def test_products_of_every_tile_shape(dtype):
    for m, n in itertools.product([*range(1, 10), 16, 17], [1, 2, 4, 7, 8, 9, 16, 24, 31, 32, 33]):
        a, w, bias = fenced(dtype, m, 13), fenced(dtype, n, 13), fenced(dtype, n)
        assert_close(call(aten.addmm, bias, a, w.T), a.astype(float) @ w.T + bias)


@both_dtypes
@pytest.mark.parametrize("shape", [(145, 385, 33), (3, 1153, 50), (300, 5, 530)], ids=str)
def test_products_that_span_blocks(dtype, shape):
    m, k, n = shape
    lefts = [fenced(dtype, m, k), fenced(dtype, k, m).T, fenced(dtype, m, 2 * k)[:, 1::2]]
    rights = [fenced(dtype, k, n), fenced(dtype, n, k).T, fenced(dtype, k, 2 * n)[:, 1::2]]
    c = fenced(dtype, m, n)
    for a, b in itertools.product(lefts, rights):
        expected = 2 * c + a.astype(float) @ b / 4
        assert_close(call(aten.addmm, c, a, b, beta=2, alpha=0.25), expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_packing_changes_no_bit(dtype):
    def tensor(*shape):
        return pyinterp.tensor(random.uniform(-1, 1, shape)).to(getattr(pyinterp, dtype))

    for op, x, weight in [
        (aten.linear, tensor(5, 800), tensor(50, 800)),
        (aten.linear, tensor(2, 150, 20).transpose(0, 1), tensor(530, 20)),
        (aten.mm, tensor(150, 20), tensor(20, 530)),
        (aten.conv2d, tensor(1, 50, 6, 6), tensor(40, 50, 3, 3)),
        (aten.conv_transpose1d, tensor(1, 50, 6), tensor(50, 9, 3)),
    ]:
        frozen = weight.clone().freeze()
        assert op(x, weight).tolist() == op(x, frozen).tolist() == op(x, frozen).tolist()


@both_dtypes
def test_rows_of_every_length(dtype):
    for length in LENGTHS:
        x, weight, bias = fenced(dtype, 3, length), fenced(dtype, length), fenced(dtype, length)
        x[:, 0] += 3
        assert_close(call(aten.softmax, x, -1), softmax(x))
        assert_close(call(aten.log_softmax, x, -1), np.log(softmax(x)))
        centred = x - x.mean(-1, keepdims=True, dtype=float)
        expected = centred / np.sqrt(centred.var(-1, keepdims=True) + 1e-5) * weight + bias
        assert_close(call(aten.layer_norm, x, [length], weight, bias), expected)
        assert_close(call(aten.silu, weight), weight / (1 + np.exp(-weight)))


def test_gelu_is_accurate_everywhere():
    x = np.linspace(-15, 15, 30001, dtype=np.float32)
    wide = x.astype(float)
    exact = wide * np.vectorize(math.erfc)(-wide / math.sqrt(2)) / 2
    tanh = wide * (1 + np.tanh(math.sqrt(2 / math.pi) * (wide + 0.044715 * wide**3))) / 2
    np.testing.assert_allclose(call(aten.gelu, x), exact, rtol=3e-7, atol=2e-7)
    np.testing.assert_allclose(call(aten.gelu, x, approximate="tanh"), tanh, rtol=3e-7, atol=2e-7)


@both_dtypes
@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (5, 17), (16, 16), (100, 61), (150, 400)])
@pytest.mark.parametrize("causal", [False, True])
def test_attention(dtype, queries, keys, causal):
    q, mask = fenced(dtype, 2, 2, queries, 9), fenced(dtype, queries, keys)
    k, v = fenced(dtype, 2, 2, 2, keys, 9)
    scores = q.astype(float) @ k.swapaxes(2, 3) / 3 + mask
    if causal:
        scores = np.where(np.tri(queries, keys, dtype=bool), scores, -np.inf)
    actual = call(aten.scaled_dot_product_attention, q, k, v, mask, is_causal=causal)
    assert_close(actual, softmax(scores) @ v)


@both_dtypes
@pytest.mark.parametrize("channels", [3, 19, 48])
@pytest.mark.parametrize("channels_last", [False, True])
def test_windows(dtype, channels, channels_last):
    x = fenced(dtype, 2, channels, 19, 17)
    if channels_last:
        x = fenced(dtype, 2, 19, 17, channels).transpose(0, 3, 1, 2)

    def windows(fill):
        padded = np.pad(x.astype(float), [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=fill)
        return sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2]

    geometry = [2, 1], 1
    dense, single = fenced(dtype, 21, channels, 3, 3), fenced(dtype, channels, 1, 3, 3)
    expected = np.einsum("nchwij,ocij->nohw", windows(0), dense)
    assert_close(call(aten.conv2d, x, dense, None, *geometry), expected)
    expected = np.einsum("nchwij,cij->nchw", windows(0), single[:, 0])
    assert_close(call(aten.conv2d, x, single, None, *geometry, 1, channels), expected)
    assert_close(call(aten.avg_pool2d, x, 3, *geometry), windows(0).mean((4, 5)))
    assert_close(call(aten.max_pool2d, x, 3, *geometry), windows(-np.inf).max((4, 5)))
    mean, variance = fenced(dtype, channels), fenced(dtype, channels) + 2
    actual = call(aten.batch_norm, x, None, None, mean, variance, False, 0.0, 0.0, False)
    assert_close(actual, (x - mean[:, None, None]) / np.sqrt(variance[:, None, None]))


@pytest.mark.parametrize("padding", [0, 1, 3])
def test_winograd_convolution(padding):
    x, filters = fenced(np.float32, 2, 64, 15, 14), fenced(np.float32, 80, 64, 3, 3)
    bias = fenced(np.float32, 80)
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), (padding,) * 2, (padding,) * 2])
    windows = sliding_window_view(padded, (3, 3), (2, 3))
    expected = np.einsum("nchwij,ocij->nohw", windows, filters, optimize=True) + bias[:, None, None]
    actual = call(aten.conv2d, x, filters, bias, 1, padding)
    assert_close(actual, expected)
    frozen = pyinterp.tensor(filters).freeze()
    assert (call(aten.conv2d, x[1:], frozen, bias, 1, padding) == actual[1:]).all()


@pytest.mark.parametrize("side", [14, 40])
def test_an_infinite_pixel_stays_infinite_in_a_3_by_3_convolution(side):
    x, filters = np.ones((1, 64, side, side), np.float32), np.ones((64, 64, 3, 3), np.float32)
    x[0, 7, 5, 6] = np.inf
    expected = np.full((1, 64, side - 2, side - 2), 576, np.float32)
    expected[..., 3:6, 4:7] = np.inf
    assert (call(aten.conv2d, x, filters) == expected).all()


def run_on(capability, file):
    """Runs a file's other tests with the loops of one instruction set."""
    with open("/proc/cpuinfo") as cpu:
        if capability != "baseline" and capability not in cpu.read():
            pytest.skip(f"this CPU has no {capability}")
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", file, "-k", "not narrower"],
        env=os.environ | {"PYINTERP_CPU_CAPABILITY": capability},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("capability", ["baseline", "avx2"])
def test_the_same_on_a_narrower_instruction_set(capability):
    run_on(capability, __file__)
