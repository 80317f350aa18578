"""The vector loops of everyday operators: accuracy, every size of tile, and batch invariance."""

import math
import statistics

import numpy as np
import pytest

import pyinterp

from .test_nn_loops import run_on

aten = pyinterp.ops.aten
tensor = pyinterp.from_dlpack
AWKWARD = [0.0, -0.0, 1, -1, 2, 0.5, 1e-42, 1e-30, 3e38, -3e38, 1e7, math.inf, -math.inf, math.nan]


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def bits(values):
    """The bytes of some floats, with every NaN alike."""
    values = np.asarray(values)
    return np.where(np.isnan(values), np.nan, values).tobytes()


def inverse_erf(y):
    return -statistics.NormalDist().inv_cdf((1 - y) / 2) / math.sqrt(2)


@pytest.mark.parametrize(
    "name, exact, x",
    [
        ("erf", math.erf, np.linspace(-5, 5, 4001)),
        ("erfc", math.erfc, np.linspace(-10, 9.1, 4001)),
        ("erfinv", inverse_erf, 1 - np.geomspace(6e-8, 1.9999, 4001)),
        ("sigmoid", lambda x: 1 / (1 + math.exp(-x)), np.linspace(-87, 100, 4001)),
        ("lgamma", math.lgamma, np.geomspace(1e-40, 1e36, 4001)),
        ("lgamma", math.lgamma, np.linspace(-3.001, 12, 4001)),
    ],
)
def test_special_functions_keep_their_relative_accuracy(name, exact, x):
    x = x.astype("float32")
    np.testing.assert_allclose(getattr(aten, name)(tensor(x)), [*map(exact, x.tolist())], 1e-6)


def pairs():
    """Quotients of every size, whole multiples, and each awkward number with each other."""
    scales = 10 ** np.random.default_rng(0).uniform(-4, 4, (2, 3000))
    x, y = (floats(2, 3000) * scales).astype("float32")
    x[:500] = y[:500] * np.arange(-250, 250, dtype="float32")
    a, b = np.meshgrid(np.float32(AWKWARD), np.float32(AWKWARD))
    return np.append(x, a), np.append(y, b)


@pytest.mark.parametrize("name", ["fmod", "remainder", "floor_divide", "nextafter", "hypot"])
def test_exact_functions_are_numpys(name):
    x, y = pairs()
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(
            getattr(aten, name)(tensor(x), tensor(y)), getattr(np, name)(x, y)
        )


UNARY = "sigmoid erf erfc erfinv lgamma logit sinc hardswish hardsigmoid softplus elu mish"
BINARY = "logaddexp xlogy hypot fmod remainder floor_divide"


@pytest.mark.parametrize("name", UNARY.split() + BINARY.split())
def test_an_element_does_not_depend_on_its_place(name):
    operands = [side[-400:] for side in pairs()][: 2 if name in BINARY.split() else 1]
    op = getattr(aten, name)
    alone = [np.asarray(op(*(tensor(x[i : i + 1]) for x in operands))) for i in range(400)]
    assert bits(op(*map(tensor, operands))) == bits(np.concatenate(alone))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: aten.cdist(x, tensor(floats(37, 130, seed=1))),
        lambda x: aten.cdist(tensor(floats(37, 130, seed=1)), x, 1).t(),
        lambda x: aten.view_as_real(aten.fft_rfft(x)),
        lambda x: aten.view_as_real(aten.fft_fft(x, 67)),
        lambda x: aten.fft_irfft(aten.fft_rfft(x)),
        lambda x: aten.view_as_real(aten.complex(x, x + 1)[:, 1:] * aten.complex(x, -x)[:, 1:]),
        lambda x: x.t().contiguous().cumsum(0).t(),
        lambda x: x.sum(1),
    ],
    ids="cdist manhattan rfft fft irfft complex cumsum sum".split(),
)
def test_a_row_does_not_depend_on_the_others(call):
    x = tensor(floats(70, 130))
    alone = [np.asarray(call(x[i : i + 1])) for i in range(70)]
    assert bits(call(x)) == bits(np.concatenate(alone))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "int64"])
@pytest.mark.parametrize("shape", [(2, 300), (300, 3), (16, 16), (33, 47), (70, 130)])
def test_strided_copies(dtype, shape):
    array = np.random.default_rng(0).integers(0, 250, shape).astype(dtype)
    x, out = tensor(array), np.empty(shape[::-1], dtype)
    np.testing.assert_array_equal(x.t().contiguous(), array.T)
    tensor(out).t().copy_(x)
    np.testing.assert_array_equal(out, array.T)
    np.testing.assert_array_equal(x.t().double().contiguous(), array.T)
    np.testing.assert_array_equal(x + tensor(out).t(), array + array)
    np.testing.assert_array_equal(x[:, 1::2].contiguous(), array[:, 1::2])
    np.testing.assert_array_equal(x.flip(1), array[:, ::-1])
    for ours, numpys in [("reflect", "reflect"), ("replicate", "edge")]:
        padded = aten.pad(x[None], [shape[1] - 1, 1, 0, 1], ours)[0]
        np.testing.assert_array_equal(padded, np.pad(array, [(0, 1), (shape[1] - 1, 1)], numpys))


@pytest.mark.parametrize("dim", [0, 1])
def test_long_lines(dim):
    array = floats(70, 130)
    x = tensor(array)
    np.testing.assert_array_equal(x.argmax(dim), array.argmax(dim))
    np.testing.assert_array_equal(x.cumsum(dim), array.cumsum(dim, "float64").astype("float32"))
    values, indices = x.cummax(dim)
    assert values.is_contiguous() and indices.is_contiguous()
    np.testing.assert_array_equal(values, np.maximum.accumulate(array, dim))
    np.testing.assert_array_equal(x.gather(dim, indices), values)


@pytest.mark.parametrize("size", [1, 40, 300, 5000])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "int64"])
def test_sorting(size, dtype):
    random = np.random.default_rng(size)
    if "int" in dtype:
        limits = np.iinfo(dtype)
        pool = np.append(random.integers(limits.min, limits.max, size), [limits.min, limits.max])
    else:
        pool = np.append(floats(size), [0.0, -0.0, np.inf, -np.inf, np.nan])
    array = random.choice(pool.astype(dtype), (2, size))
    x, order = tensor(array), np.argsort(array, stable=True)
    np.testing.assert_array_equal(x.argsort(), order)
    backwards = size - 1 - np.argsort(array[:, ::-1], stable=True)[:, ::-1]
    for k in {1, size // 40, size}:
        np.testing.assert_array_equal(x.topk(k)[1], backwards[:, :k])
        np.testing.assert_array_equal(x.topk(k, largest=False)[1], order[:, :k])
    numbers = array[array == array]
    wanted = np.unique(numbers, return_inverse=True, return_counts=True)
    for ours, numpys in zip(aten._unique2(tensor(numbers), True, True, True), wanted, strict=True):
        np.testing.assert_array_equal(ours, numpys)
    table = wanted[0][::2].copy()
    np.testing.assert_array_equal(aten.isin(x, tensor(table)), np.isin(array, table))
    for side in ("left", "right"):
        found = aten.searchsorted(tensor(table), x, side=side)
        np.testing.assert_array_equal(found, np.searchsorted(table, array, side))


@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("ceil_mode", [False, True])
def test_pooling_planes_gives_the_bits_of_pooling_channels(stride, ceil_mode):
    array = floats(2, 3, 5, 6, 110).round(1)
    array[0, 0, :3, :3, :9], array[1, 1, 2, 2, 50:52] = -np.inf, np.nan
    window = ([2, 3, 3], [stride] * 3, [1, 1, 1])

    def pooled(x):
        return [
            *aten.max_pool3d_with_indices(x, *window, [1] * 3, ceil_mode),
            aten.max_pool3d(x, *window, [1] * 3, ceil_mode),
            aten.avg_pool3d(x, *window, ceil_mode, True),
            aten.avg_pool3d(x, *window, ceil_mode, False),
            aten.avg_pool3d(x, *window, ceil_mode, False, 5),
        ]

    channels_last = tensor(np.moveaxis(array, 1, -1).copy()).movedim(-1, 1)
    assert [*map(bits, pooled(tensor(array)))] == [*map(bits, pooled(channels_last))]


def test_weight_norm_of_long_rows():
    v, g = floats(5, 3, 11) + 1, floats(5, 1, 1, seed=1)
    exact = v * g / np.linalg.norm(v, axis=(1, 2), keepdims=True)
    np.testing.assert_allclose(aten._weight_norm(tensor(v), tensor(g)), exact, 1e-6)


@pytest.mark.parametrize("rows, width", [(2, 1), (5, 3), (67, 130)])
@pytest.mark.parametrize("p", [1, 2, 3])
def test_distances(rows, width, p):
    a, b = floats(2, rows, width), floats(35, width, seed=1)

    def exact(a, b):
        return np.linalg.norm(np.float64(a)[..., None, :] - b, p, -1)

    np.testing.assert_allclose(aten.cdist(tensor(a), tensor(b), p), exact(a, b), 2e-6)
    upper = exact(a[0], a[0])[np.triu_indices(rows, 1)]
    np.testing.assert_allclose(aten.pdist(tensor(a[0]), p), upper, 2e-6)


@pytest.mark.parametrize("length", [1, 2, 3, 6, 15, 64, 67, 122, 134, 400, 4099, 5000])
def test_fourier_transforms(length):
    x = floats(19, length)
    z = x + 1j * floats(19, length, seed=1)
    for ours, numpys in [
        (aten.fft_rfft(tensor(x)), np.fft.rfft(x)),
        (aten.fft_ihfft(tensor(x)), np.fft.ihfft(x)),
        (aten.fft_fft(tensor(x)), np.fft.fft(x)),
        (aten.fft_ifft(tensor(z)), np.fft.ifft(z)),
        (aten.fft_irfft(tensor(z), length), np.fft.irfft(z, length)),
    ]:
        np.testing.assert_allclose(ours, numpys, 0, 2e-6 * np.abs(numpys).max())


def test_normal_values_are_those_of_float64_whatever_their_number():
    def sample(count, dtype=pyinterp.float32):
        pyinterp.manual_seed(7)
        return np.asarray(pyinterp.randn(count, dtype=dtype))

    many = sample(3001)
    np.testing.assert_allclose(many, sample(3001, pyinterp.float64), 0, 1e-5)
    for count in (1, 2, 33, 513):
        assert bits(sample(count)) == bits(many[:count])


@pytest.mark.parametrize("capability", ["baseline", "avx2"])
def test_the_same_on_a_narrower_instruction_set(capability):
    run_on(capability, __file__)
