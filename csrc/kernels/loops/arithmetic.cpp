// Loops for arithmetic, rounding and selection.
#include "kernels/ops/pointwise/loops.h"

namespace pyinterp {
namespace {

constexpr unsigned kRing = kFloats | kWrapping;

bool alpha_is_one(const TensorIterator& iter) { return iter.parameters()[0].to_double() == 1; }

PYINTERP_KERNEL(add) {
  if (alpha_is_one(iter)) return map_elements<2, kRing>(iter, [](auto x, auto y) { return x + y; });
  if (iter.common_dtype() == DType::Bool) {
    return map_elements<2, kSigned, 1>(
        iter, [](auto x, auto y, auto alpha) { return x || (alpha && y); });
  }
  map_elements<2, kRing, 1>(iter, [](auto x, auto y, auto alpha) { return x + alpha * y; });
}

PYINTERP_KERNEL(sub) {
  if (alpha_is_one(iter)) return map_elements<2, kRing>(iter, [](auto x, auto y) { return x - y; });
  map_elements<2, kRing, 1>(iter, [](auto x, auto y, auto alpha) { return x - alpha * y; });
}

PYINTERP_BINARY(mul, kRing | kExactScalar, x* y)
PYINTERP_BINARY(div_true, kFloats | kExactScalar, x / y)
PYINTERP_UNARY(sign, kOrdered, T(x > 0) - T(x < 0))
PYINTERP_UNARY(reciprocal, kFloats, 1 / x)
PYINTERP_UNARY(sqrt, kFloats, std::sqrt(x))
PYINTERP_UNARY(rsqrt, kFloats, 1 / std::sqrt(x))

/// The half types need no widening for a change of sign.
constexpr uint16_t kHalfSign = 0x8000;
bool is_half(const TensorIterator& iter) {
  return is_floating(iter.common_dtype()) && item_size(iter.common_dtype()) == 2;
}
template <size_t kInputs, class Fn>
void map_half_bits(const TensorIterator& iter, Fn) {
  ElementLoop<uint16_t, Fn, 0, std::make_index_sequence<kInputs>, std::index_sequence<>>::run(
      iter, iter.common_dtype());
}

PYINTERP_KERNEL(copysign) {
  if (is_half(iter))
    return map_half_bits<2>(iter,
                            [](auto x, auto y) { return (x & ~kHalfSign) | (y & kHalfSign); });
  map_elements<2, kFloats>(iter, [](auto x, auto y) { return std::copysign(x, y); });
}

PYINTERP_KERNEL(neg) {
  if (is_half(iter)) return map_half_bits<1>(iter, [](auto x) { return x ^ kHalfSign; });
  map_elements<1, kRing>(iter, [](auto x) { return -x; });
}

PYINTERP_KERNEL(abs) {
  if (is_half(iter)) return map_half_bits<1>(iter, [](auto x) { return x & ~kHalfSign; });
  map_elements<1, kOrdered>(iter, []<class T>(T x) {
    if constexpr (kIsFloat<T>) {
      return std::abs(x);
    } else {
      return x < 0 ? -static_cast<uint64_t>(x) : static_cast<uint64_t>(x);
    }
  });
}

PYINTERP_KERNEL(pow_tensor_scalar) {
  const double power = iter.parameters()[0].to_double();
  if (power == 2) return map_elements<1, kFloats>(iter, [](auto x) { return x * x; });
  if (power == 3) return map_elements<1, kFloats>(iter, [](auto x) { return x * x * x; });
  map_elements<1, kFloats>(iter, [](auto x) { return 1 / (x * x); });
}

PYINTERP_UNARY(ceil, kOrdered, kIsFloat<T> ? T(std::ceil(x)) : x)
PYINTERP_UNARY(floor, kOrdered, kIsFloat<T> ? T(std::floor(x)) : x)
PYINTERP_UNARY(trunc, kOrdered, kIsFloat<T> ? T(std::trunc(x)) : x)
PYINTERP_UNARY(round, kOrdered, kIsFloat<T> ? T(std::nearbyint(x)) : x)
PYINTERP_UNARY(frac, kFloats, x - std::trunc(x))

PYINTERP_KERNEL(addcmul) {
  map_elements<3, kRing, 1>(iter, [](auto x, auto y, auto z, auto k) { return x + k * y * z; });
}

PYINTERP_KERNEL(addcdiv) {
  map_elements<3, kFloats, 1>(iter, [](auto x, auto y, auto z, auto k) { return x + k * y / z; });
}

PYINTERP_KERNEL(lerp) {
  // Measuring from the nearer end gives that end exactly at weights 0 and 1.
  map_elements<3, kFloats | kExactScalar>(iter, []<class T>(T start, T end, T weight) {
    const bool near_start = std::abs(weight) < T(0.5);
    return (near_start ? start : end) + (near_start ? weight : weight - 1) * (end - start);
  });
}

PYINTERP_BINARY(maximum, kOrdered, larger(x, y))
PYINTERP_BINARY(minimum, kOrdered, smaller(x, y))
PYINTERP_BINARY(fmax, kOrdered, (x > y) | (y != y) ? x : y)
PYINTERP_BINARY(fmin, kOrdered, (x < y) | (y != y) ? x : y)

PYINTERP_KERNEL(clamp) {
  map_elements<3, kOrdered>(
      iter, [](auto x, auto low, auto high) { return smaller(larger(x, low), high); });
}

PYINTERP_KERNEL(where) {
  map_elements<3, kRing | kBytes | kMasked>(
      iter, [](uint8_t mask, auto x, auto y) { return mask ? x : y; });
}

}  // namespace
}  // namespace pyinterp
