// Cubic convolution, as bicubic resizing and sampling use it.
#pragma once

#include <array>

namespace pyinterp::nn {

/// The weights of the samples at -1, 0, 1 and 2 for a point at `t`, from 0 to 1.
template <class T>
std::array<T, 4> cubic_weights(T t, T a = -0.75) {
  const auto near = [a](T x) { return ((a + 2) * x - (a + 3)) * x * x + 1; };
  const auto far = [a](T x) { return ((a * x - 5 * a) * x + 8 * a) * x - 4 * a; };
  return {far(t + 1), near(t), near(1 - t), far(2 - t)};
}

}  // namespace pyinterp::nn
