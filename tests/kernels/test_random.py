"""The random generator: its distributions, its seed, and one stream for each interpreter."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyinterp

aten = pyinterp.ops.aten
N = 40_000


@pytest.fixture(autouse=True)
def seeded():
    pyinterp.manual_seed(7)


def values(tensor):
    return np.array(tensor.tolist())


def assert_distributed(sample, cdf):
    """Kolmogorov-Smirnov, at a level that a right generator fails for one seed in 10,000."""
    expected = np.array([cdf(x) for x in np.sort(values(sample))])
    assert np.abs(expected - np.arange(1, N + 1) / N).max() < 2.23 / math.sqrt(N)


def assert_frequencies(sample, chances):
    counts = np.bincount(np.ravel(sample).astype(int), minlength=len(chances))
    expected = np.array(chances) * counts.sum()
    assert np.all(np.abs(counts - expected) <= 4.5 * np.sqrt(expected)), (counts, expected)


def test_continuous_distributions():
    assert_distributed(aten.rand([N]), lambda x: x)
    assert_distributed(aten.uniform_(aten.empty([N]), -3, 5), lambda x: (x + 3) / 8)
    assert_distributed(aten.normal(1.0, 2.0, [N]), lambda x: math.erfc((1 - x) / 8**0.5) / 2)
    assert_distributed(aten.exponential_(aten.empty([N]), 3), lambda x: 1 - math.exp(-3 * x))


def test_neighbouring_normals_are_uncorrelated():
    sample = values(aten.randn([N]))
    for power in (1, 2):
        assert abs(np.corrcoef(sample[:-1] ** power, sample[1:] ** power)[0, 1]) < 4.5 / N**0.5


def test_discrete_distributions():
    assert_frequencies(values(aten.randint(2, 5, [N])), [0, 0, 1 / 3, 1 / 3, 1 / 3])
    assert_frequencies(values(aten.bernoulli(aten.full([N], 0.2))), [0.8, 0.2])
    weights = pyinterp.tensor([1.0, 0.0, 6.0, 3.0])
    assert_frequencies(values(aten.multinomial(weights, N, True)), [0.1, 0, 0.6, 0.3])


def test_multinomial_without_replacement_draws_in_turn():
    rows = aten.expand(pyinterp.tensor([1.0, 1.0, 2.0]), [N, 3])
    first, second = values(aten.multinomial(rows, 2)).T
    assert_frequencies(3 * first + second, [0, 1 / 12, 1 / 6, 1 / 12, 0, 1 / 6, 1 / 4, 1 / 4, 0])


def test_every_permutation_is_as_likely():
    _, which = np.unique(
        [aten.randperm(3).tolist() for _ in range(3000)], axis=0, return_inverse=True
    )
    assert_frequencies(which, [1 / 6] * 6)


@pytest.mark.parametrize("dtype", [pyinterp.float16, pyinterp.bfloat16])
def test_rounding_never_reaches_the_open_end(dtype):
    assert values(aten.rand([N], dtype=dtype)).max() < 1
    assert values(aten.uniform_(aten.empty([N], dtype=dtype), 100, 102)).max() < 102


def test_a_seed_fixes_the_values_whatever_the_layout():
    expected = aten.randn([3, 4]).tolist()
    assert aten.randn([3, 4]).tolist() != expected
    pyinterp.manual_seed(7)
    assert aten.normal_(aten.t(aten.empty([4, 3]))).tolist() == expected
    pyinterp.manual_seed(8)
    assert aten.randn([3, 4]).tolist() != expected


def test_meta_tensors_leave_the_stream_alone():
    aten.randn([2**40], device="meta")
    after = aten.rand([4]).tolist()
    pyinterp.manual_seed(7)
    assert after == aten.rand([4]).tolist()


def test_threads_share_out_the_stream():
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda _: aten.rand([N], dtype=pyinterp.float64), range(8)))
    pyinterp.manual_seed(7)
    whole = aten.rand([8 * N], dtype=pyinterp.float64)
    assert np.array_equal(np.sort(values(aten.cat(parts))), np.sort(values(whole)))


def test_each_interpreter_has_its_own_stream():
    alone = [aten.rand([3]).tolist() for _ in range(3)]
    pyinterp.manual_seed(7)
    draw = "pyinterp.ops.aten.rand([3]).tolist()"
    with pyinterp.Interpreter() as twin, pyinterp.Interpreter() as noisy:
        twin.exec("import pyinterp; pyinterp.manual_seed(7)")
        noisy.exec("import pyinterp")
        for expected in alone:
            noisy.exec("pyinterp.manual_seed(1)")
            assert noisy.eval(draw) != expected
            assert twin.eval(draw) == expected
            assert aten.rand([3]).tolist() == expected
