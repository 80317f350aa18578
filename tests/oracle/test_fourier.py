"""The Fourier transforms, the short-time ones, and their windows."""

from . import compare, raises, row

ON_COMPLEX = ["fft", "ifft", "irfft", "hfft"]
ON_REAL = ["fft", "ifft", "rfft", "ihfft"]
CALLS = [(name, "c64") for name in ON_COMPLEX] + [(name, "f32") for name in ON_REAL]
# Powers of 2 and 4, odd radices up to the largest, and primes past it.
LENGTHS = [2, 3, 8, 16, 30, 49, 61, 67, 400, 2 * 127, 1024]

test_lengths = compare(
    [f"torch.fft.fft(c64(5, {n}), norm='ortho')" for n in [1, *LENGTHS]],
    [f"torch.fft.rfft(f32({n}), norm='ortho'), torch.fft.irfft(c64({n}), {n})" for n in LENGTHS],
    "torch.fft.fft(c64(30011), norm='ortho')",
    "x = f32(3, 6); x[1, 2] = nan; torch.fft.rfft(x)[::2]",
    "torch.fft.rfft(f32(5, 134))[:, ::67].angle()",
)

test_one_dimension = compare(
    [f"torch.fft.{name}({x}(3, 6)), torch.fft.{name}({x}(5, 2), dim=0)" for name, x in CALLS],
    [f"torch.fft.{name}({x}(2, 6), 9), torch.fft.{name}({x}(2, 6), 3)" for name, x in CALLS],
    [
        f"torch.fft.{name}({x}(7), norm='{norm}')"
        for name, x in CALLS
        for norm in ("forward", "backward", "ortho")
    ],
    row("torch.fft.fft(i64(4)), torch.fft.rfft(b8(4)), torch.fft.irfft(f32(4))"),
    raises("torch.fft.fft(f32(4), 0)", "at least 1"),
    raises("torch.fft.irfft(c64(1))", "at least 1"),
    raises("torch.fft.fft(f32(4), norm='both')", "norm"),
    raises("torch.fft.rfft(c64(4))", "real input"),
    raises("torch.fft.fft(f32(4), dim=1)", "out of range"),
    raises("torch.fft.fft(f16(4))", "float16"),
)

test_several_dimensions = compare(
    [f"torch.fft.{name}2({x}(2, 3, 4)), torch.fft.{name}n({x}(2, 3, 4))" for name, x in CALLS],
    [f"torch.fft.{name}n({x}(3, 4, 5), (2, 7), norm='ortho')" for name, x in CALLS],
    [f"torch.fft.{name}n({x}(3, 4, 5), (-1, 3), (2, 0), 'forward')" for name, x in CALLS],
    raises("torch.fft.fftn(f32(2, 2), dim=(0, 0))", "more than once"),
    raises("torch.fft.fftn(f32(2, 2), (2, 2), (0,))", "lengths"),
    raises("torch.fft.fftn(f32(2), (2, 2))", "lengths"),
)

test_kernels = compare(
    "aten._fft_r2c(f32(2, 5), [1], 0, False), aten._fft_r2c(f32(4, 3, 2), [0], 1, True)",
    "aten._fft_r2c(f32(2, 3, 4), [1, 2], 2, True), aten._fft_c2r(c64(2, 3, 4), [1, 2], 2, 7)",
    "aten._fft_c2c(c64(2, 3, 4), [1], 0, False), aten._fft_c2c(c64(2, 3, 4), [1, 2], 1, True)",
    "aten._fft_c2c(c64(2, 3, 4).permute(2, 0, 1), [1], 0, True)",
    strides=True,
)

test_helpers = compare(
    "x = f32(4, 5); torch.fft.fftshift(x), torch.fft.ifftshift(x), torch.fft.fftshift(x, 1)",
    [
        f"torch.fft.fftfreq({n}), torch.fft.rfftfreq({n}, 0.1, dtype=torch.double)"
        for n in (1, 4, 5)
    ],
    [
        f"torch.{name}_window({n}), torch.{name}_window({n}, False, dtype=torch.double)"
        for name in ("hann", "hamming", "blackman", "bartlett")
        for n in (0, 1, 8, 9)
    ],
    "torch.hamming_window(6, True, 0.6), torch.hamming_window(6, False, 0.6, 0.3)",
    raises("torch.hann_window(-1)", "negative"),
    raises("torch.hann_window(4, dtype=torch.int64)", "floating"),
)

STFT_OPTIONS = [
    "",
    "4, window=torch.hann_window(16, device=device)",
    "3, 9, f32(9), normalized=True",
    "5, 10, center=False",
    "pad_mode='constant', onesided=False",
    "4, 10, f32(10), center=False, align_to_window=True",
]

test_stft = compare(
    [
        f"torch.stft(f32({shape}), 16, {options + ',' * bool(options)} return_complex=True)"
        for options in STFT_OPTIONS
        for shape in ("50", "2, 41")
    ],
    "torch.stft(f32(40), 8, return_complex=False), c64(2, 40).stft(8)",
    "f32(30).stft(7, 2, 7, c64(7))",
    "aten.stft.default(f32(2, 40), 8, 2, None, None, False, None, True)",
    row("f32(2, 64).stft(16, return_complex=True).abs()", strides=True),
    raises("torch.stft(f32(40), 8)", "return_complex"),
    raises("torch.stft(f32(4), 8, center=False, return_complex=True)", "longer"),
    raises("torch.stft(f32(40), 8, 0, return_complex=True)", "hop_length"),
    raises("torch.stft(f32(40), 8, window=f32(7), return_complex=True)", "window"),
    raises("torch.stft(f32(1, 1, 40), 8, center=False, return_complex=True)", "2-D"),
    raises("torch.stft(c64(40), 8, onesided=True)", "onesided"),
)

test_istft = compare(
    "torch.istft(c64(9, 6), 16), torch.istft(c64(2, 8, 6), 15, 5, normalized=True)",
    "torch.istft(c64(2, 9, 6), 16, 4, 12, f32(12, low=0.5)), c64(9, 3).istft(16, center=False)",
    "torch.istft(c64(9, 6), 16, length=13), torch.istft(c64(9, 6), 16, length=40)",
    "torch.istft(c64(8, 6), 8), torch.istft(c64(2, 8, 6), 8, return_complex=True)",
    "w = torch.hann_window(16, device=device); "
    "f32(64).stft(16, 4, 16, w, return_complex=True).istft(16, 4, 16, w)",
    "aten.unfold_backward(f32(2, 3, 4), [2, 9], 1, 4, 2)",
    "aten.unfold_backward(f32(2, 3, 2), [7, 3], 0, 2, 4)",
    raises("torch.istft(f32(9, 6, 2), 16)", "complex"),
    raises("torch.istft(c64(7, 6), 16)", "frequencies"),
    raises("torch.istft(c64(9, 6), 16, 17)", "hop_length"),
    raises("torch.istft(c64(9, 6), 16, window=torch.hann_window(16), center=False)", "no inverse"),
)
