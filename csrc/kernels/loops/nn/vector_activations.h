// Activations, for their own operators and for the end of a matrix product.
#pragma once

#include "kernels/loops/nn/vec.h"

namespace pyinterp::nn {
namespace {

/// The normal distribution function, within 2e-7. Its tail is 2^P(|x|) for a minimax polynomial.
inline Vec<float> normal_cdf(Vec<float> x) {
  const auto t = reinterpret_cast<Vec<float>>(reinterpret_cast<Vec<uint32_t>>(x) & 0x7fffffff);
  const Vec<float> power =
      polynomial(t, -1.f, -1.151117f, -0.459085616f, -0.0529027352f, 0.00766991514f,
                 -5.98442248e-4f, -1.48809435e-6f, 2.6587626e-6f);
  const Vec<float> rounded = power + kRounder;
  const Vec<float> fraction = power - (rounded - kRounder);
  Vec<float> tail = power_of_two(rounded) * polynomial(fraction, 1.f, 0.693146978f, 0.24022242f,
                                                       0.0555073376f, 0.00967152063f, 0.001326475f);
  tail = t < 6.f ? tail : Vec<float>{};
  return x < 0.f ? tail : 1.f - tail;
}

inline Vec<double> normal_cdf(Vec<double> x) {
  for (int i = 0; i < kLanes<double>; ++i) x[i] = 0.5 * std::erfc(x[i] * -M_SQRT1_2);
  return x;
}

/// Applies an activation to rows that are `stride` apart in both `from` and `to`.
template <class T>
[[gnu::noinline, gnu::flatten]] void activate(Activation activation, const T* from, T* to,
                                              int64_t rows, int64_t columns, int64_t stride) {
  const auto map = [&](auto function) {
    for (int64_t i = 0; i < rows; ++i, from += stride, to += stride) {
      for_vectors<T>(0, columns, [&](auto lanes) { lanes.put(to, function(lanes.get(from))); });
    }
  };
  switch (activation) {
    case Activation::None:
      return map([](Vec<T> x) { return x; });
    case Activation::Relu:
      return map([](Vec<T> x) { return relu(x); });
    case Activation::Gelu:
      return map([](Vec<T> x) { return x * normal_cdf(x); });
    case Activation::GeluTanh:
      // (1 + tanh(u)) / 2 is the sigmoid of 2u.
      return map([](Vec<T> x) {
        constexpr double kFactor = -2 * M_2_SQRTPI * M_SQRT1_2;
        return x / (1 + exp(x * (x * x * T(kFactor * 0.044715) + T(kFactor))));
      });
    case Activation::Silu:
      return map([](Vec<T> x) { return x / (1 + exp(-x)); });
  }
}

}  // namespace
}  // namespace pyinterp::nn
