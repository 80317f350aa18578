// The three kernels under every Fourier transform: real to complex, complex to complex, and back.
#include <algorithm>
#include <cmath>

#include "kernels/builtin.h"
#include "kernels/copy.h"
#include "kernels/iterator/layout.h"
#include "kernels/ops/complex/fft.h"
#include "kernels/ops/complex/fourier.h"
#include "kernels/ops/shape/geometry.h"
#include "pyinterp/caller.h"

namespace pyinterp {

DEFINE_DISPATCH(fourier_stub);

namespace {

/// Working memory is up to 104 bytes a point, and 490 for a length with a large prime factor.
constexpr int64_t kLongest = 1 << 24;

/// A transform along one dimension.
struct Pass {
  int64_t dim;
  int64_t length;
  bool forward;
  int64_t scale;
  /// How many elements of the result to keep, and as what.
  int64_t kept;
  DType dtype;
};

float factor_of(const Pass& pass) {
  const auto length = static_cast<double>(pass.length);
  if (pass.scale == kUnscaled) return 1;
  return static_cast<float>(1 / (pass.scale == kByLength ? length : std::sqrt(length)));
}

Tensor with_dim_last(const Tensor& tensor, int64_t dim) {
  Geometry view(tensor);
  std::rotate(view.shape.begin() + dim, view.shape.begin() + dim + 1, view.shape.end());
  std::rotate(view.strides.begin() + dim, view.strides.begin() + dim + 1, view.strides.end());
  return tensor.as_strided(view.shape, view.strides, view.offset);
}

/// Both tensors are contiguous, and their lines are the last dimension.
void transform_lines(const Tensor& to, const Tensor& from, const Pass& pass) {
  using Kind = FourierLines::Kind;
  const bool from_pairs = is_complex(from.dtype()), to_pairs = is_complex(to.dtype());
  fourier_stub(Device::CPU, {.kind = !from_pairs ? Kind::FromReal
                                     : to_pairs  ? Kind::Complex
                                                 : Kind::ToReal,
                             .forward = pass.forward,
                             .length = pass.length,
                             .factor = factor_of(pass),
                             .lines = to.numel() / pass.kept,
                             .from = from.data<float>(),
                             .from_floats = from.size(-1) * (1 + from_pairs),
                             .to = to.mutable_data<float>(),
                             .to_floats = pass.kept * (1 + to_pairs)});
}

/// The spectrum of real numbers is real at 0 and at the middle. Rounding must not say otherwise,
/// because the sign of the imaginary part decides between angles of pi and -pi.
void clear_real_bins(const Tensor& lines, const Pass& pass) {
  Complex64* values = lines.mutable_data<Complex64>();
  for (int64_t first = 0; first < lines.numel(); first += pass.kept) {
    values[first].imag = 0;
    if (pass.length % 2 == 0) values[first + pass.length / 2].imag = 0;
  }
}

Tensor run(const Tensor& input, const Pass& pass) {
  PYINTERP_CHECK(pass.length >= 1 && pass.length <= kLongest, "a transform takes 1 to ", kLongest,
                 " points, not ", pass.length);
  Dims shape = input.shape();
  shape[pass.dim] = pass.kept;
  Dims order{pass.dim};
  for (int64_t d = input.dim(); d-- > 0;) {
    if (d != pass.dim) order.push_back(d);
  }
  Tensor result =
      Tensor::empty_strided(shape, dense_strides(shape, order), pass.dtype, input.device());
  if (result.is_meta() || result.numel() == 0) return result;
  const ReleaseGil unlocked(result.numel());
  const Tensor lines = with_dim_last(result, pass.dim);
  transform_lines(lines, contiguous(with_dim_last(input, pass.dim)), pass);
  if (!is_complex(input.dtype())) clear_real_bins(lines, pass);
  return result;
}

Dims checked_dims(const Tensor& self, DType expected, IntSpan dims, int64_t scale) {
  PYINTERP_CHECK_AS(NotImplemented, self.dtype() == expected, "expected ", expected, ", got ",
                    self.dtype(), "; transforms are computed in float32 and complex64 only");
  PYINTERP_CHECK(scale >= kUnscaled && scale <= kByLength, "unknown normalization ", scale);
  PYINTERP_CHECK(self.dim() > 0 || dims.empty(), "a 0-d tensor has no dimension to transform");
  dim_bits(dims, self.dim());
  Dims wrapped = dims;
  for (int64_t& dim : wrapped) dim = wrap_dim(dim, self.dim());
  return wrapped;
}

Tensor run_complex(Tensor values, IntSpan dims, int64_t scale, bool forward) {
  for (const int64_t dim : dims) {
    const int64_t length = values.size(dim);
    values = run(values, {dim, length, forward, scale, length, DType::Complex64});
  }
  return values;
}

/// An exported graph may view a result in ways that only PyTorch's strides allow. There the other
/// dimensions keep the input's order, and the transformed ones follow, `fastest` last of all.
Tensor in_pytorchs_layout(const Tensor& result, const Tensor& input, IntSpan dims,
                          int64_t fastest) {
  const uint64_t transformed = dim_bits(dims, input.dim());
  const auto rank = [&](int64_t d) {
    const int group = d == fastest ? 0 : transformed >> d & 1 ? 1 : 2;
    return std::tuple(group, input.stride(d), -d);
  };
  Dims order;
  for (int64_t d = 0; d < input.dim(); ++d) order.push_back(d);
  std::ranges::sort(order, {}, rank);
  const Dims strides = dense_strides(result.shape(), order);
  if (!dims.empty() && same_shape(strides, result.strides())) return result;
  Tensor copy = Tensor::empty_strided(result.shape(), strides, result.dtype(), result.device());
  copy_into(copy, result);
  return copy;
}

Tensor fft_c2c(const Tensor& self, IntSpan given, int64_t scale, bool forward) {
  const Dims dims = checked_dims(self, DType::Complex64, given, scale);
  return in_pytorchs_layout(run_complex(self, dims, scale, forward), self, dims, -1);
}

Tensor fft_r2c(const Tensor& self, IntSpan given, int64_t scale, bool onesided) {
  const Dims dims = checked_dims(self, DType::Float32, given, scale);
  PYINTERP_CHECK(!dims.empty(), "expected at least one dimension to transform");
  const int64_t length = self.size(dims.back());
  const int64_t kept = onesided ? length / 2 + 1 : length;
  const Tensor half = run(self, {dims.back(), length, true, scale, kept, DType::Complex64});
  const Tensor result = run_complex(half, IntSpan(dims).first(dims.size() - 1), scale, true);
  return in_pytorchs_layout(result, self, dims, dims.back());
}

Tensor fft_c2r(const Tensor& self, IntSpan given, int64_t scale, int64_t length) {
  const Dims dims = checked_dims(self, DType::Complex64, given, scale);
  PYINTERP_CHECK(!dims.empty(), "expected at least one dimension to transform");
  PYINTERP_CHECK(self.size(dims.back()) > length / 2, length, " real points need ", length / 2 + 1,
                 " frequencies, got ", self.size(dims.back()));
  const Tensor half = run_complex(self, IntSpan(dims).first(dims.size() - 1), scale, false);
  const Tensor result = run(half, {dims.back(), length, false, scale, length, DType::Float32});
  return in_pytorchs_layout(result, self, dims, dims.back());
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.kernel("_fft_c2c(Tensor self, SymInt[] dim, int normalization, bool forward) -> Tensor",
           fft_c2c);
  m.kernel("_fft_r2c(Tensor self, int[] dim, int normalization, bool onesided) -> Tensor", fft_r2c);
  m.kernel("_fft_c2r(Tensor self, int[] dim, int normalization, SymInt last_dim_size) -> Tensor",
           fft_c2r);
}

}  // namespace pyinterp
