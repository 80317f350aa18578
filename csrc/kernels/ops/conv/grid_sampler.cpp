// grid_sampler: reads an image at the points of a grid, whose coordinates run from -1 to 1.
#include <algorithm>
#include <cmath>

#include "kernels/aten.h"
#include "kernels/ops/conv/cubic.h"
#include "kernels/ops/nn_common.h"

namespace pyinterp::nn {
namespace {

enum Interpolation { kBilinear, kNearest, kBicubic };
enum Padding { kZeros, kBorder, kReflection };

/// The pixels along one side of the image that make a point, with their weights.
template <class T>
class Side {
 public:
  Side(int64_t size, int64_t interpolation, int64_t padding, bool align_corners)
      : size_(size), interpolation_(interpolation), padding_(padding), aligned_(align_corners) {}

  void locate(T coordinate) {
    const T position = (coordinate + 1) * (size_ - aligned_) / 2 - (aligned_ ? 0 : T(0.5));
    count = 0;
    if (interpolation_ == kNearest) return add(std::nearbyint(padded(position)), 1);
    if (interpolation_ == kBilinear) {
      const T inside = padded(position), left = std::floor(inside);
      add(left, 1 - (inside - left));
      return add(left + 1, inside - left);
    }
    const T left = std::floor(position);
    for (T at = left - 1; const T weight : cubic_weights(position - left))
      add(padded(at++), weight);
  }

  int count = 0;
  int64_t indices[4];  // -1 where it reads a zero from outside the image.
  T weights[4];

 private:
  T padded(T position) const {
    if (padding_ == kZeros) return position;
    if (padding_ == kReflection) {
      const T low = aligned_ ? 0 : T(-0.5), period = 2 * (size_ - aligned_);
      const T phase = period > 0 ? std::fmod(std::abs(position - low), period) : 0;
      position = std::min(phase, period - phase) + low;
    }
    return std::fmin(std::fmax(position, T(0)), static_cast<T>(size_ - 1));
  }

  void add(T position, T weight) {
    const bool inside = position >= 0 && static_cast<double>(position) < size_;
    indices[count] = inside ? static_cast<int64_t>(position) : -1;
    weights[count++] = weight;
  }

  int64_t size_, interpolation_, padding_;
  bool aligned_;
};

template <class T>
void sample(const Tensor& input, const Tensor& grid, const Tensor& out, Side<T> x, Side<T> y) {
  const int64_t channels = input.size(1), points = out.size(2) * out.size(3);
  const IntSpan strides = input.strides();
  const T* coordinates = grid.data<T>();
  for (int64_t n = 0; n < input.size(0); ++n) {
    const T* image = input.data<T>() + n * strides[0];
    T* result = out.mutable_data<T>() + n * channels * points;
    for (int64_t i = 0; i < points; ++i) {
      x.locate(*coordinates++);
      y.locate(*coordinates++);
      // A pixel outside the image is a zero, which matters only if its weight is NaN.
      int64_t offsets[16];
      T weights[16], outside = 0;
      int taps = 0;
      for (int row = 0; row < y.count; ++row) {
        for (int column = 0; column < x.count; ++column) {
          const int64_t h = y.indices[row], w = x.indices[column];
          offsets[taps] = h * strides[2] + w * strides[3];
          weights[taps] = y.weights[row] * x.weights[column];
          if (h < 0 || w < 0) {
            outside += 0 * weights[taps];
          } else {
            ++taps;
          }
        }
      }
      for (int64_t c = 0; c < channels; ++c) {
        const T* plane = image + c * strides[1];
        T sum = outside;
        for (int tap = 0; tap < taps; ++tap) sum += plane[offsets[tap]] * weights[tap];
        result[c * points + i] = sum;
      }
    }
  }
}

Tensor grid_sampler_2d(const Tensor& input, const Tensor& grid, int64_t interpolation,
                       int64_t padding, bool align_corners) {
  check_floating(input);
  check_alike(input, grid, "the grid");
  PYINTERP_CHECK(input.dim() == 4 && grid.dim() == 4 && input.size(0) == grid.size(0) &&
                     grid.size(3) == 2 && input.size(2) > 0 && input.size(3) > 0,
                 "expected an input of (N, C, H, W) with pixels and a grid of (N, h, w, 2), got ",
                 input.shape(), " and ", grid.shape());
  PYINTERP_CHECK(
      interpolation >= 0 && interpolation <= kBicubic && padding >= 0 && padding <= kReflection,
      "interpolation_mode and padding_mode must be 0, 1 or 2, got ", interpolation, " and ",
      padding);
  const DType dtype = real_dtype(input.dtype());
  const Tensor out = Tensor::empty(Dims{input.size(0), input.size(1), grid.size(1), grid.size(2)},
                                   dtype, input.device());
  if (!out.is_meta() && out.numel() > 0) {
    const ReleaseGil unlocked(out.numel());
    visit_real(dtype, [&]<class T>() {
      sample<T>(cast(input, dtype), contiguous(grid, dtype), out,
                {input.size(3), interpolation, padding, align_corners},
                {input.size(2), interpolation, padding, align_corners});
    });
  }
  return cast(out, input.dtype());
}

Tensor grid_sampler(const Tensor& input, const Tensor& grid, int64_t interpolation, int64_t padding,
                    bool align_corners) {
  PYINTERP_CHECK_AS(NotImplemented, input.dim() != 5, "sampling a volume is not supported");
  return aten::grid_sampler_2d(input, grid, interpolation, padding, align_corners);
}

}  // namespace

PYINTERP_BUILTINS(m) {
  const char* signature =
      "(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners) "
      "-> Tensor";
  m.kernel(concat("grid_sampler_2d", signature).c_str(), grid_sampler_2d);
  m.composite(concat("grid_sampler", signature).c_str(), grid_sampler);
}

}  // namespace pyinterp::nn
