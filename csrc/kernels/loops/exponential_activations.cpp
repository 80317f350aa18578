// Loops for activation functions. Their exponentials and logarithms are NumPy's.
#include "kernels/ops/pointwise/loops.h"
#include "kernels/ops/pointwise/ufunc.h"

namespace pyinterp {
namespace {

/// Computes `After{}(x, f(Before{}(x, p)), p)` in blocks, where f is one or two MathFunctions in
/// turn, and p points to the parameters.
template <class T, class Before, class After>
struct Sandwich {
  static constexpr int64_t kBlock = 512;
  MathLoop first;
  std::optional<MathLoop> second;
  T parameters[3] = {};

  static void function(char* const* data, int64_t count, const void* context) {
    const Sandwich self = *static_cast<const Sandwich*>(context);
    const T p[] = {self.parameters[0], self.parameters[1], self.parameters[2]};
    T middle[kBlock];
    for (int64_t at = 0; at < count; at += kBlock) {
      T* out = reinterpret_cast<T*>(data[0]) + at;
      const T* in = reinterpret_cast<const T*>(data[1]) + at;
      const int64_t length = count - at < kBlock ? count - at : kBlock;
      for (int64_t i = 0; i < length; ++i) middle[i] = Before{}(in[i], p);
      self.first(middle, middle, nullptr, length);
      if (self.second) (*self.second)(middle, middle, nullptr, length);
#pragma GCC ivdep
      for (int64_t i = 0; i < length; ++i) out[i] = After{}(in[i], middle[i], p);
    }
  }
};

template <class T, class Before, class After>
void sandwich_in(const TensorIterator& iter, Before, const MathFunction& first,
                 const MathFunction* second, After) {
  constexpr DType dtype = dtype_of<T>;
  Sandwich<T, Before, After> loop{first.loop(dtype), std::nullopt};
  if (second) loop.second = second->loop(dtype);
  for (size_t i = 0; i < iter.parameters().size(); ++i)
    loop.parameters[i] = static_cast<T>(iter.parameters()[i].to_double());
  run_loop(iter, {loop.function, &loop, {dtype, dtype}});
}

void sandwich(const TensorIterator& iter, const auto&... layers) {
  if (iter.common_dtype() == DType::Float64) return sandwich_in<double>(iter, layers...);
  sandwich_in<float>(iter, layers...);
}

PYINTERP_KERNEL(log_sigmoid) {
  sandwich(
      iter, [](auto x, auto) { return -std::abs(x); }, math_exp, &math_log1p,
      [](auto x, auto log, auto) { return (x < 0 ? x : 0) - log; });
}

PYINTERP_KERNEL(softplus) {
  enum { kBeta, kThreshold };
  sandwich(
      iter, [](auto x, auto p) { return x * p[kBeta]; }, math_exp, &math_log1p,
      [](auto x, auto log, auto p) { return x * p[kBeta] > p[kThreshold] ? x : log / p[kBeta]; });
}

PYINTERP_KERNEL(elu) {
  enum { kAlpha, kScale, kInputScale };
  sandwich(
      iter, [](auto x, auto p) { return x * p[kInputScale]; }, math_expm1, nullptr,
      [](auto x, auto expm1, auto p) {
        return x > 0 ? x * p[kScale] : expm1 * (p[kAlpha] * p[kScale]);
      });
}

PYINTERP_KERNEL(mish) {
  // With e = exp(x) and n = e(e + 2), tanh(log(1 + e)) is n / (n + 2). Past 20 that rounds to 1.
  sandwich(
      iter, [](auto x, auto) { return x > 20 ? 20 : x; }, math_exp, nullptr,
      [](auto x, auto exp, auto) {
        const auto n = exp * (exp + 2);
        return x * (n / (n + 2));
      });
}

template <class T>
T ramp(T x) {
  return smaller(T(6), larger(T(0), x + 3));
}

PYINTERP_UNARY(relu, kOrdered, x < 0 ? 0 : x)
PYINTERP_UNARY(hardsigmoid, kFloats, ramp(x) / 6)
PYINTERP_UNARY(hardswish, kFloats, x* ramp(x) / 6)
PYINTERP_BINARY(prelu, kFloats, x > 0 ? x : x * y)

PYINTERP_KERNEL(leaky_relu) {
  map_elements<1, kFloats, 1>(iter, [](auto x, auto slope) { return x > 0 ? x : x * slope; });
}

PYINTERP_KERNEL(threshold) {
  map_elements<1, kOrdered, 2>(iter, [](auto x, auto limit, auto y) { return x <= limit ? y : x; });
}

PYINTERP_KERNEL(hardshrink) {
  map_elements<1, kFloats, 1>(iter,
                              [](auto x, auto limit) { return std::abs(x) <= limit ? 0 : x; });
}

PYINTERP_KERNEL(softshrink) {
  map_elements<1, kFloats, 1>(iter, [](auto x, auto limit) {
    return std::abs(x) <= limit ? 0 : x - std::copysign(limit, x);
  });
}

}  // namespace
}  // namespace pyinterp
