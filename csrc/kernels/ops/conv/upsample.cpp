// Resizing. Every mode is separable, so an image is resized along one dimension at a time.
#include <algorithm>
#include <cmath>

#include "kernels/ops/conv/cubic.h"
#include "kernels/ops/conv/window.h"
#include "kernels/ops/weighted_rows.h"

namespace pyinterp::nn {

DEFINE_DISPATCH(weighted_row_stub);

namespace {

enum class Mode : uint8_t { Nearest, NearestExact, Linear, Cubic, SmoothLinear, SmoothCubic };
using Scale = std::optional<double>;

constexpr bool blends(Mode mode) { return mode >= Mode::Linear; }

struct Resize {
  Mode mode;
  bool align_corners;
  int64_t from, to;
  double scale;  ///< 0 if none was given.
};

template <class T>
struct Sample {
  int64_t index;
  T weight;
};

/// Antialiasing: when shrinking, the filter widens to cover all that lies under an output pixel.
template <class T>
std::vector<Sample<T>> smooth_samples(const Resize& r, T step) {
  const bool cubic = r.mode == Mode::SmoothCubic;
  const T width = std::max<T>(step, 1), reach = width * (1 + cubic);
  const int64_t taps = std::min(static_cast<int64_t>(std::ceil(reach)) * 2 + 1, r.from);
  std::vector<Sample<T>> samples;
  for (int64_t i = 0; i < r.to; ++i) {
    const T centre = step * (i + T(0.5));
    const auto first = std::clamp<int64_t>(centre - reach + T(0.5), 0, r.from - 1);
    T total = 0;
    for (int64_t index = first; index < first + taps; ++index) {
      const T distance = std::abs(index - centre + T(0.5)) / width,
              fraction = distance - std::floor(distance);
      const bool inside = index < r.from && distance < 1 + cubic;
      const T weight = !inside ? 0
                       : cubic ? cubic_weights<T>(fraction, -0.5)[distance < 1]
                               : 1 - distance;
      samples.push_back({inside ? index : first, weight});
      total += weight;
    }
    for (Sample<T>& sample : std::span(samples).last(total != 0 ? taps : 0)) sample.weight /= total;
  }
  return samples;
}

/// The samples that make each output, equally many for each. Positions are computed in T, as ATen's
/// are, because their rounding decides which pixel is nearest.
template <class T>
std::vector<Sample<T>> samples_for(const Resize& r) {
  T step = r.scale > 0 ? static_cast<T>(1 / r.scale) : static_cast<T>(r.from) / r.to;
  if (r.align_corners) step = r.to > 1 ? static_cast<T>(r.from - 1) / (r.to - 1) : 0;

  step = std::min<T>(step, 0x1p31);  // A tiny scale must not make a position infinite.
  if (r.mode >= Mode::SmoothLinear) return smooth_samples(r, step);

  std::vector<Sample<T>> samples(r.to * (r.mode == Mode::Cubic ? 4 : 1 + blends(r.mode)));
  Sample<T>* next = samples.data();
  const auto add = [&](int64_t index, T weight) {
    *next++ = {std::clamp<int64_t>(index, 0, r.from - 1), weight};
  };
  for (int64_t i = 0; i < r.to; ++i) {
    const T centre = step * (i + T(0.5));
    T position = r.align_corners || r.mode == Mode::Nearest ? step * i : centre - T(0.5);
    if (r.mode == Mode::NearestExact) position = centre;
    if (r.mode == Mode::Linear) position = std::max<T>(position, 0);
    const int64_t left = std::min(static_cast<int64_t>(std::floor(position)), r.from - 1);
    const T t = std::clamp<T>(position - left, 0, 1);
    if (r.mode == Mode::Cubic) {
      for (int64_t index = left - 1; const T weight : cubic_weights(t)) add(index++, weight);
    } else if (r.mode == Mode::Linear) {
      add(left, 1 - t), add(left + 1, t);
    } else {
      add(left, 1);
    }
  }
  return samples;
}

/// Resizes the middle dimension of a contiguous (outer, r.from, inner).
template <class T>
void resize(const Resize& r, const T* x, T* y, int64_t outer, int64_t inner) {
  const std::vector<Sample<T>> samples = samples_for<T>(r);
  const int64_t taps = std::ssize(samples) / r.to;
  for (int64_t i = 0; i < outer; ++i, x += r.from * inner) {
    if (inner == 1 && !blends(r.mode)) {
      for (const Sample<T>& sample : samples) *y++ = x[sample.index];
      continue;
    }
    for (const Sample<T>* s = samples.data(); s != samples.data() + samples.size(); s += taps) {
      if (inner >= 16) {
        for (int64_t tap = 0; tap < taps; ++tap) {
          weighted_row_stub(Device::CPU, dtype_of<T>, y, x + s[tap].index * inner, s[tap].weight,
                            inner, tap > 0);
        }
        y += inner;
        continue;
      }
      for (int64_t j = 0; j < inner; ++j) {
        T sum = x[s[0].index * inner + j] * s[0].weight;
        for (int64_t tap = 1; tap < taps; ++tap) sum += x[s[tap].index * inner + j] * s[tap].weight;
        *y++ = sum;
      }
    }
  }
}

Tensor upsample(Mode mode, const Tensor& self, IntSpan size, bool align_corners,
                std::initializer_list<Scale> scales) {
  const size_t rank = scales.size();
  PYINTERP_CHECK(self.shape().size() == rank + 2 && product(self.shape().subspan(1)) > 0,
                 "expected a ", rank + 2, "-D input with only the batch empty, got ", self.shape());
  PYINTERP_CHECK(size.size() == rank, "output_size must have ", rank, " values, got ", size);
  const Dims sizes = per_dimension(size, rank, "output_size", 1);
  if (blends(mode) || self.dtype() != DType::UInt8) check_floating(self);

  // The result comes first, so that one too large is refused before any work.
  Dims shape = self.shape().first(2);
  for (const int64_t side : sizes) shape.push_back(side);
  const Tensor out = Tensor::empty(shape, real_dtype(self.dtype()), self.device());
  if (out.is_meta() || out.numel() == 0) return cast(out, self.dtype());

  Tensor x = contiguous(self, out.dtype());
  const ReleaseGil unlocked(out.numel());
  for (int64_t dim = self.dim() - 1; dim >= 2; --dim) {
    Resize r{mode, align_corners, x.size(dim), sizes[dim - 2], scales.begin()[dim - 2].value_or(0)};
    // Only ATen's loop for small images lets an unchanged or doubled size overrule the scale.
    const bool small = mode == Mode::Nearest && rank == 2 && sizes[0] + sizes[1] <= 128;
    if (small && (r.to == r.from || r.to == 2 * r.from)) r.scale = 0;
    if (r.from == r.to && (r.scale == 0 || (blends(mode) && mode != Mode::Cubic))) continue;
    shape = x.shape();
    shape[dim] = r.to;
    const Tensor y = dim == 2 ? out : Tensor::empty(shape, x.dtype());
    visit_real(x.dtype(), [&]<class T>() {
      resize(r, x.data<T>(), y.mutable_data<T>(), product(x.shape().first(dim)),
             product(x.shape().subspan(dim + 1)));
    });
    x = y;
  }
  if (!x.is_same(out)) copy_into(out, x);
  return cast(out, self.dtype());
}

/// The `.vec` overload of an operator: it takes sizes or factors, and calls the default one.
Value by_size_or_factors(const Op& inner, size_t rank, Args args) {
  const Tensor& input = args[0].to_tensor();
  const Value& factors = args.back();
  PYINTERP_CHECK(args[1].is_none() != factors.is_none(),
                 "exactly one of output_size and scale_factors must be given");
  PYINTERP_CHECK(input.shape().size() == rank + 2, "expected a ", rank + 2, "-D input, got ",
                 input.shape());
  std::vector<Value> forwarded(args.begin(), args.end() - 1);
  if (factors.is_none()) return inner.call_boxed(forwarded);
  PYINTERP_CHECK(factors.items().size() == rank, "scale_factors must have ", rank, " values");
  Dims sizes;
  for (const Value& factor : factors.items()) {
    const double size = factor.to_double() * input.size(2 + sizes.size());
    PYINTERP_CHECK(size >= 1 && size <= INT32_MAX, "a scale factor of ", factor.to_double(),
                   " gives a size of ", size);
    sizes.push_back(static_cast<int64_t>(size));
    forwarded.push_back(factor);
  }
  forwarded[1] = Value(IntSpan(sizes));
  return inner.call_boxed(forwarded);
}

template <Mode M, class... Scales>
void define_resize(Builtins& m, const char* name) {
  constexpr size_t rank = sizeof...(Scales);
  static const Op inner(name);  // Each operator is its own instantiation.
  const char* align = blends(M) ? "bool align_corners, " : "";
  const char* scales = rank == 1   ? "float? scales=None"
                       : rank == 2 ? "float? scales_h=None, float? scales_w=None"
                                   : "float? scales_d=None, float? scales_h=None, float? "
                                     "scales_w=None";
  const std::string schema =
      concat(name, "(Tensor self, SymInt[", rank, "] output_size, ", align, scales, ") -> Tensor");
  if constexpr (blends(M)) {
    m.kernel(schema.c_str(), [](const Tensor& self, IntSpan size, bool align_corners, Scales... s) {
      return upsample(M, self, size, align_corners, {s...});
    });
  } else {
    m.kernel(schema.c_str(), [](const Tensor& self, IntSpan size, Scales... s) {
      return upsample(M, self, size, false, {s...});
    });
  }
  m.composite(concat(name, ".vec(Tensor input, SymInt[]? output_size, ", align,
                     "float[]? scale_factors) -> Tensor")
                  .c_str(),
              [](const Operator&, DispatchKeySet, Args args) {
                return by_size_or_factors(inner, rank, args);
              });
}

}  // namespace

PYINTERP_BUILTINS(m) {
  define_resize<Mode::Nearest, Scale>(m, "aten::upsample_nearest1d");
  define_resize<Mode::Nearest, Scale, Scale>(m, "aten::upsample_nearest2d");
  define_resize<Mode::Nearest, Scale, Scale, Scale>(m, "aten::upsample_nearest3d");
  define_resize<Mode::NearestExact, Scale>(m, "aten::_upsample_nearest_exact1d");
  define_resize<Mode::NearestExact, Scale, Scale>(m, "aten::_upsample_nearest_exact2d");
  define_resize<Mode::NearestExact, Scale, Scale, Scale>(m, "aten::_upsample_nearest_exact3d");
  define_resize<Mode::Linear, Scale>(m, "aten::upsample_linear1d");
  define_resize<Mode::Linear, Scale, Scale>(m, "aten::upsample_bilinear2d");
  define_resize<Mode::Linear, Scale, Scale, Scale>(m, "aten::upsample_trilinear3d");
  define_resize<Mode::Cubic, Scale, Scale>(m, "aten::upsample_bicubic2d");
  define_resize<Mode::SmoothLinear, Scale, Scale>(m, "aten::_upsample_bilinear2d_aa");
  define_resize<Mode::SmoothCubic, Scale, Scale>(m, "aten::_upsample_bicubic2d_aa");
}

}  // namespace pyinterp::nn
