"""What complex numbers, transforms and grouped products do where PyTorch is no guide."""

import numpy as np
import pytest

import pyinterp

grouped = pyinterp.ops.transformers.grouped_mm_fallback


@pytest.mark.parametrize("length", [*range(1, 70), 360, 1009, 4096])
def test_transforms_match_numpys(length):
    x = np.random.RandomState(length).randn(5, 2 * length).astype(np.float32).view(np.complex64)
    ours = pyinterp.fft.fft(pyinterp.from_numpy(x), norm="ortho").numpy()
    np.testing.assert_allclose(ours, np.fft.fft(x.astype(complex), norm="ortho"), atol=3e-6)


@pytest.mark.parametrize("length", [64, 400, 67])
def test_a_line_has_the_same_bits_alone_and_in_a_batch(length):
    x = pyinterp.randn(7, length)
    together = pyinterp.fft.rfft(x)
    assert all(pyinterp.equal(pyinterp.fft.rfft(x[i]), together[i]) for i in range(7))


@pytest.mark.parametrize(
    "call",
    [
        lambda z: z * pyinterp.ones(2, dtype=pyinterp.float64),
        lambda z: pyinterp.fft.fft(z.real.double()),
        lambda z: pyinterp.polar(z.real.double(), z.real.double()),
        lambda z: z.prod(),
        lambda z: z.erf(),
    ],
    ids=["promotion", "fft", "polar", "prod", "erf"],
)
def test_what_is_not_supported_names_complex64(call):
    with pytest.raises(NotImplementedError, match="complex64"):
        call(pyinterp.ones(2, dtype=pyinterp.complex64))


def test_a_transform_past_the_limit_is_refused():
    with pytest.raises(RuntimeError, match="1 to 16777216 points"):
        pyinterp.fft.rfft(pyinterp.zeros(1).expand(2**24 + 1))


def test_random_complex_numbers_have_unit_variance():
    pyinterp.manual_seed(0)
    z = pyinterp.randn(20_000, dtype=pyinterp.complex64)
    assert [z.real.var().item(), z.imag.var().item()] == pytest.approx([0.5, 0.5], rel=0.05)


def test_rows_that_no_expert_takes_are_zero():
    x, experts = pyinterp.randn(5, 3), pyinterp.randn(3, 3, 2)
    expected = pyinterp.cat([x[:1] @ experts[0], x[1:4] @ experts[2], pyinterp.zeros(1, 2)])
    assert pyinterp.equal(grouped(x, experts, pyinterp.tensor([1, 1, 4]).int()), expected)


@pytest.mark.parametrize("ends", [[2, 1], [1, 6], [-1, 2]])
def test_offsets_must_rise_within_the_rows(ends):
    with pytest.raises(RuntimeError, match="offs must rise"):
        grouped(pyinterp.zeros(5, 3), pyinterp.zeros(2, 3, 2), pyinterp.tensor(ends))


TENANT = """
import pyinterp

@pyinterp.override("aten::mm")
def mm(base, a, b):
    return base(a, b) * 2

@pyinterp.override("aten::_fft_r2c")
def transform(base, *args):
    return base(*args) * (1 + 1j)
"""


def test_overrides_reach_inside_for_their_own_interpreter_only():
    x, experts, ends = pyinterp.randn(4, 16), pyinterp.randn(2, 16, 2), pyinterp.tensor([1, 4])
    stft = pyinterp.ops.aten.stft.center
    with pyinterp.Interpreter() as blue:
        blue.exec(TENANT)
        spectra = blue.call(stft, x, 8, return_complex=True)
        products = blue.call(grouped, x, experts, ends)
        assert pyinterp.equal(spectra, stft(x, 8, return_complex=True) * (1 + 1j))
        assert pyinterp.equal(products, grouped(x, experts, ends) * 2)


def test_a_program_keeps_a_complex_constant():
    program = pyinterp.trace_program(lambda x: (x * 1j) ** (2 + 0j), pyinterp.ones(1))
    assert program(pyinterp.tensor([3.0])).tolist() == [-9]
    assert "1j" in program.code
