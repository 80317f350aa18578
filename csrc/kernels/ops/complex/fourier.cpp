#include "kernels/ops/complex/fourier.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

namespace pyinterp {
namespace {

using Point = Fourier::Point;

/// A pass costs `radix` products for each point. Past this, the convolution is cheaper.
constexpr int64_t kLargestRadix = 61;

Point operator+(const Point& a, const Point& b) { return {a.real + b.real, a.imag + b.imag}; }
Point operator-(const Point& a, const Point& b) { return {a.real - b.real, a.imag - b.imag}; }
Point times_minus_i(const Point& a) { return {a.imag, -a.real}; }
/// Swapping the parts before and after a forward transform gives the backward one.
Point swapped(const Point& a) { return {a.imag, a.real}; }

}  // namespace

Fourier::Root Fourier::root_of_unity(int64_t step, int64_t steps) {
  const double angle = -2 * std::numbers::pi * static_cast<double>(step) / steps;
  return {static_cast<float>(std::cos(angle)), static_cast<float>(std::sin(angle))};
}

Point Fourier::rotated(const Point& point, Root root) {
  return {point.real * root.real - point.imag * root.imag,
          point.real * root.imag + point.imag * root.real};
}

Fourier::Fourier(int64_t length) : length_(length) {
  int64_t rest = length;
  for (; rest % 4 == 0; rest /= 4) radices_.push_back(4);
  for (int64_t radix = 2; radix <= kLargestRadix; ++radix) {
    for (; rest % radix == 0; rest /= radix) radices_.push_back(radix);
  }
  if (rest > 1) {
    prepare_convolution();
    return;
  }
  scratch_.resize(length);
  roots_.resize(length);
  for (int64_t k = 0; k < length; ++k) roots_[k] = root_of_unity(k, length);
}

// Since jk = (j^2 + k^2 - (k - j)^2) / 2, the transform is a product with the chirp
// exp(-i pi j^2 / n), a convolution with the chirp's conjugate, and that product again.
void Fourier::prepare_convolution() {
  const auto padded = static_cast<int64_t>(std::bit_ceil(2 * static_cast<uint64_t>(length_)));
  longer_ = std::make_unique<Fourier>(padded);
  scratch_.resize(padded);
  roots_.resize(length_);
  for (int64_t k = 0, square = 0; k < length_; ++k) {
    roots_[k] = root_of_unity(square, 2 * length_);
    square = (square + 2 * k + 1) % (2 * length_);
    scratch_[k].real[0] = roots_[k].real / padded;
    scratch_[k].imag[0] = -roots_[k].imag / padded;
    if (k > 0) scratch_[padded - k] = scratch_[k];
  }
  longer_->transform(scratch_.data());
  filter_.resize(padded);
  for (int64_t k = 0; k < padded; ++k) filter_[k] = {scratch_[k].real[0], scratch_[k].imag[0]};
}

void Fourier::convolve(Point* points) {
  std::fill(scratch_.begin() + length_, scratch_.end(), Point{});
  for (int64_t k = 0; k < length_; ++k) scratch_[k] = rotated(points[k], roots_[k]);
  longer_->transform(scratch_.data());
  for (size_t k = 0; k < scratch_.size(); ++k)
    scratch_[k] = swapped(rotated(scratch_[k], filter_[k]));
  longer_->transform(scratch_.data());
  for (int64_t k = 0; k < length_; ++k) points[k] = rotated(swapped(scratch_[k]), roots_[k]);
}

// One pass of Stockham's method, which needs no reordering at the end. `stride` is the product of
// the earlier radices.
void Fourier::run_pass(Point* to, const Point* from, int64_t radix, int64_t stride) const {
  const int64_t gap = length_ / radix;
  for (int64_t start = 0; start < gap; start += stride) {
    for (int64_t offset = 0; offset < stride; ++offset) {
      const Point* in = from + start + offset;
      Point* out = to + start * radix + offset;
      const auto emit = [&](int64_t k, const Point& sum) {
        out[k * stride] = k == 0 || start == 0 ? sum : rotated(sum, roots_[k * start]);
      };
      if (radix == 4) {
        const Point even = in[0] + in[2 * gap], even_difference = in[0] - in[2 * gap];
        const Point odd = in[gap] + in[3 * gap];
        const Point odd_difference = times_minus_i(in[gap] - in[3 * gap]);
        emit(0, even + odd);
        emit(1, even_difference + odd_difference);
        emit(2, even - odd);
        emit(3, even_difference - odd_difference);
      } else if (radix == 2) {
        emit(0, in[0] + in[gap]);
        emit(1, in[0] - in[gap]);
      } else {
        for (int64_t k = 0; k < radix; ++k) {
          Point sum = in[0];
          for (int64_t j = 1, turn = k; j < radix; ++j) {
            sum = sum + rotated(in[j * gap], roots_[turn * gap]);
            turn += turn + k < radix ? k : k - radix;
          }
          emit(k, sum);
        }
      }
    }
  }
}

void Fourier::transform(Point* points) {
  if (longer_) return convolve(points);
  Point* from = points;
  Point* to = scratch_.data();
  int64_t stride = 1;
  for (const int64_t radix : radices_) {
    run_pass(to, from, radix, stride);
    std::swap(from, to);
    stride *= radix;
  }
  if (from != points) std::copy_n(from, length_, points);
}

}  // namespace pyinterp
