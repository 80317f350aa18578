// The short-time Fourier transform and its inverse.
#include "kernels/builtin.h"
#include "kernels/copy.h"
#include "kernels/ops/complex/complex.h"
#include "kernels/ops/complex/fft.h"
#include "kernels/ops/shape/geometry.h"
#include "pyinterp/caller.h"

namespace pyinterp {
namespace {

using std::optional;

/// How a signal is cut into frames of `n_fft` samples.
struct Framing {
  Framing(const Tensor& self, int64_t n_fft, optional<int64_t> hop_length,
          optional<int64_t> win_length, OptionalTensor given)
      : hop(hop_length.value_or(n_fft / 4)), width(win_length.value_or(n_fft)) {
    PYINTERP_CHECK(n_fft > 0, "n_fft must be positive, got ", n_fft);
    PYINTERP_CHECK(hop > 0, "hop_length must be positive, got ", hop);
    PYINTERP_CHECK(width > 0 && width <= n_fft, "win_length must be from 1 to n_fft = ", n_fft,
                   ", got ", width);
    PYINTERP_CHECK(!given || same_shape(given->shape(), Dims{width}),
                   "expected a 1-D window of win_length = ", width, " samples, got shape ",
                   given->shape());
    window = given ? *given : aten::new_ones(self, Dims{width}, DType::Float32);
    const int64_t left = (n_fft - width) / 2;
    if (width < n_fft) window = aten::constant_pad_nd(window, Dims{left, n_fft - width - left});
  }

  int64_t hop;
  int64_t width;
  /// Centred among zeros, to `n_fft` samples.
  Tensor window;
};

Tensor stft_center(const Tensor& self, int64_t n_fft, optional<int64_t> hop_length,
                   optional<int64_t> win_length, OptionalTensor window, bool center,
                   std::string_view pad_mode, bool normalized, optional<bool> onesided,
                   optional<bool> return_complex, optional<bool> align_to_window) {
  PYINTERP_CHECK(is_floating(self.dtype()) || is_complex(self.dtype()),
                 "expected floating-point or complex samples, got ", self.dtype());
  PYINTERP_CHECK(self.dim() == 1 || self.dim() == 2, "expected a 1-D or 2-D signal, got shape ",
                 self.shape());
  const bool complex_signal = is_complex(self.dtype()) || (window && is_complex(window->dtype()));
  PYINTERP_CHECK(return_complex || complex_signal,
                 "a real signal needs the return_complex argument");
  PYINTERP_CHECK(!complex_signal || !onesided.value_or(false),
                 "the spectrum of a complex signal cannot be onesided");
  PYINTERP_CHECK(!center || !align_to_window, "align_to_window needs center=False");
  const Framing framing(self, n_fft, hop_length, win_length, window);

  Tensor signal = self.dim() == 1 ? aten::unsqueeze(self, 0) : self;
  if (center) {
    const Tensor channel = aten::unsqueeze(signal, 0);
    signal = aten::squeeze(aten::pad(channel, Dims(2, n_fft / 2), pad_mode), 0);
  }
  PYINTERP_CHECK(n_fft <= signal.size(-1), "n_fft = ", n_fft, " is longer than the signal's ",
                 signal.size(-1), " samples");
  if (align_to_window.value_or(false)) {
    const int64_t left = (n_fft - framing.width) / 2;
    signal = aten::constant_pad_nd(signal, Dims{left, n_fft - framing.width - left});
  }
  const Tensor frames = aten::mul(aten::unfold(signal, 1, n_fft, framing.hop), framing.window);
  const int64_t scale = normalized ? kByRootOfLength : kUnscaled;
  Tensor spectra = complex_signal ? aten::_fft_c2c(frames, Dims{2}, scale, true)
                                  : aten::_fft_r2c(frames, Dims{2}, scale, onesided.value_or(true));
  spectra = aten::transpose(spectra, 1, 2);
  if (self.dim() == 1) spectra = aten::squeeze(spectra, 0);
  return return_complex.value_or(true) ? spectra : aten::view_as_real(spectra);
}

Tensor stft(const Tensor& self, int64_t n_fft, optional<int64_t> hop_length,
            optional<int64_t> win_length, OptionalTensor window, bool normalized,
            optional<bool> onesided, optional<bool> return_complex,
            optional<bool> align_to_window) {
  return stft_center(self, n_fft, hop_length, win_length, window, false, "constant", normalized,
                     onesided, return_complex, align_to_window);
}

/// The sum of the windows that `unfold(dim, size, step)` would cut from a tensor of `shape`.
Tensor unfold_backward(const Tensor& windows, IntSpan shape, int64_t dim, int64_t size,
                       int64_t step) {
  PYINTERP_CHECK(step > 0, "step must be positive, got ", step);
  const Tensor total = Tensor::empty(shape, windows.dtype(), windows.device());
  PYINTERP_CHECK(total.dim() > 0, "expected at least one dimension");
  dim = wrap_dim(dim, total.dim());
  PYINTERP_CHECK(size >= 0 && size <= shape[dim], "windows of ", size, " do not fit in ",
                 shape[dim]);
  Geometry places(total);
  places.shape[dim] = (shape[dim] - size) / step + 1;
  places.strides[dim] = checked_mul(total.stride(dim), std::min(step, shape[dim]));
  places.shape.push_back(size);
  places.strides.push_back(total.stride(dim));
  PYINTERP_CHECK(same_shape(windows.shape(), places.shape), "expected windows of shape ",
                 places.shape, ", got ", windows.shape());
  fill(total, 0);
  if (total.is_meta() || windows.numel() == 0) return total;
  // Pieces of at most `step` elements do not overlap from one window to the next.
  for (int64_t at = 0; at < size; at += places.shape.back()) {
    check_interrupt();
    places.shape.back() = std::min(step, size - at);
    const Tensor sums = total.as_strided(places.shape, places.strides, at * total.stride(dim));
    const int64_t offset = windows.storage_offset() + at * windows.stride(-1);
    const Value terms[] = {sums, windows.as_strided(places.shape, windows.strides(), offset), 1};
    Elementwise{add_stub, 2}(&sums, terms);
  }
  return total;
}

Tensor istft(const Tensor& self, int64_t n_fft, optional<int64_t> hop_length,
             optional<int64_t> win_length, OptionalTensor window, bool center, bool normalized,
             optional<bool> given_onesided, optional<int64_t> length, bool return_complex) {
  PYINTERP_CHECK(is_complex(self.dtype()), "expected complex spectra, as stft gives with ",
                 "return_complex=True, got ", self.dtype());
  PYINTERP_CHECK((self.dim() == 2 || self.dim() == 3) && self.numel() > 0,
                 "expected 2-D or 3-D spectra that are not empty, got shape ", self.shape());
  const bool onesided = given_onesided.value_or(self.size(-2) != n_fft);
  const int64_t frequencies = onesided ? n_fft / 2 + 1 : n_fft;
  PYINTERP_CHECK(self.size(-2) == frequencies, "n_fft = ", n_fft, " needs ", frequencies,
                 " frequencies, got ", self.size(-2));
  PYINTERP_CHECK(!return_complex || !onesided, "a onesided spectrum cannot give a complex signal");
  PYINTERP_CHECK(return_complex || !window || !is_complex(window->dtype()),
                 "a complex window needs return_complex=True");
  PYINTERP_CHECK(length.value_or(1) > 0, "length must be positive, got ", *length);
  const Framing framing(self, n_fft, hop_length, win_length, window);
  PYINTERP_CHECK(framing.hop <= framing.width, "hop_length = ", framing.hop,
                 " must not exceed win_length = ", framing.width);

  const Tensor spectra = aten::transpose(self.dim() == 2 ? aten::unsqueeze(self, 0) : self, 1, 2);
  const int64_t scale = normalized ? kByRootOfLength : kByLength;
  const Tensor frames = return_complex ? aten::_fft_c2c(spectra, Dims{2}, scale, false)
                                       : aten::_fft_c2r(spectra, Dims{2}, scale, n_fft);
  const int64_t count = self.size(-1);
  const int64_t samples = checked_add(n_fft, checked_mul(framing.hop, count - 1));
  const int64_t start = center ? n_fft / 2 : 0;
  const int64_t end = length ? checked_add(start, *length) : samples - start;
  const auto overlapped = [&](const Tensor& parts) {
    const Tensor sum =
        aten::unfold_backward(parts, Dims{parts.size(0), samples}, 1, n_fft, framing.hop);
    return aten::slice(sum, 1, start, end);
  };
  const Tensor squares = aten::pow_tensor_scalar(framing.window, 2);
  const Tensor envelope = overlapped(aten::expand(squares, Dims{1, count, n_fft}));
  PYINTERP_CHECK(envelope.is_meta() ||
                     aten::item.call<Scalar>(aten::amin(aten::abs(envelope))).to<double>() >= 1e-11,
                 "the windows add up to zero at some sample, so the transform has no inverse");
  Tensor signal = aten::div(overlapped(aten::mul(frames, framing.window)), envelope);
  if (end > samples) signal = aten::constant_pad_nd(signal, Dims{0, end - samples});
  return self.dim() == 2 ? aten::squeeze(signal, 0) : signal;
}

}  // namespace

#define FRAMING \
  "(Tensor self, int n_fft, int? hop_length=None, int? win_length=None, Tensor? window=None, "
#define STFT_FLAGS                                                                \
  "bool normalized=False, bool? onesided=None, bool? return_complex=None, bool? " \
  "align_to_window=None) -> Tensor"

PYINTERP_BUILTINS(m) {
  m.composite("stft" FRAMING STFT_FLAGS, stft);
  m.composite("stft.center" FRAMING "bool center=True, str pad_mode=\"reflect\", " STFT_FLAGS,
              stft_center);
  m.composite("istft" FRAMING
              "bool center=True, bool normalized=False, bool? onesided=None, "
              "int? length=None, bool return_complex=False) -> Tensor",
              istft);
  m.kernel(
      "unfold_backward(Tensor grad_in, SymInt[] input_sizes, int dim, int size, int step) -> "
      "Tensor",
      unfold_backward);
}

}  // namespace pyinterp
