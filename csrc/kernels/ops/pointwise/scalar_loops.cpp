// Loops that go an element at a time: integer division and powers, shifts, and special functions.
#include <numbers>
#include <numeric>

#include "kernels/ops/pointwise/loops.h"
#include "kernels/ops/pointwise/ufunc.h"

namespace pyinterp {
namespace {

uint64_t bits(int64_t x) { return static_cast<uint64_t>(x); }
uint64_t magnitude(int64_t x) { return x < 0 ? -bits(x) : bits(x); }

/// The processor traps on a divisor of 0, and on the lowest integer divided by -1.
int64_t quotient(int64_t x, int64_t y) {
  PYINTERP_CHECK(y != 0, "ZeroDivisionError: integer division by zero");
  return y == -1 ? static_cast<int64_t>(-bits(x)) : x / y;
}
template <std::floating_point T>
T quotient(T x, T y) {
  return std::trunc(x / y);
}

/// What truncating division leaves, with the sign of x.
int64_t leftover(int64_t x, int64_t y) {
  return static_cast<int64_t>(bits(x) - bits(quotient(x, y)) * bits(y));
}
template <std::floating_point T>
T leftover(T x, T y) {
  return std::fmod(x, y);
}

/// Whether truncating rounded the quotient up.
template <class T>
bool overshot(T left, T y) {
  return left != 0 && (left < 0) != (y < 0);
}

template <class T>
T modulo(T x, T y) {
  const T left = leftover(x, y);
  return overshot(left, y) ? left + y : left;
}

int64_t floor_quotient(int64_t x, int64_t y) {
  return quotient(x, y) - overshot(leftover(x, y), y);
}

/// Python's `//`. floor(x / y) would be one too high where the division rounds up to an integer.
template <std::floating_point T>
T floor_quotient(T x, T y) {
  if (y == 0) return x / y;
  const T left = leftover(x, y), nearly = (x - left) / y - overshot(left, y);
  if (nearly == 0) return std::copysign(T(0), x / y);
  const T below = std::floor(nearly);
  return nearly - below > T(0.5) ? below + 1 : below;
}

uint64_t power(int64_t base, int64_t exponent) {
  if (exponent < 0 && magnitude(base) != 1) return 0;
  uint64_t result = 1;
  for (uint64_t factor = bits(base), rest = magnitude(exponent); rest; rest >>= 1, factor *= factor)
    if (rest & 1) result *= factor;
  return result;
}

uint64_t gcd(int64_t x, int64_t y) { return std::gcd(magnitude(x), magnitude(y)); }

PYINTERP_BINARY(div_trunc, kOrdered | kExactScalar, quotient(x, y))
PYINTERP_BINARY(div_floor, kOrdered | kExactScalar, floor_quotient(x, y))
PYINTERP_BINARY(fmod, kOrdered, leftover(x, y))
PYINTERP_BINARY(remainder, kOrdered, modulo(x, y))
PYINTERP_BINARY(gcd, kSigned, gcd(x, y))
PYINTERP_BINARY(lcm, kSigned, x == 0 ? 0 : magnitude(x) / gcd(x, y) * magnitude(y))
PYINTERP_BINARY(lshift, kSigned, bits(y) < 64 ? bits(x) << y : 0)
PYINTERP_BINARY(rshift, kSigned, x >> (bits(y) < 64 ? y : 63))

PYINTERP_KERNEL(pow) {
  if (is_floating(iter.common_dtype())) return math_pow.run(iter);
  map_elements<2, kSigned>(iter, [](int64_t x, int64_t y) { return power(x, y); });
}

/// Newton's method, from a closed-form estimate that is good to about 0.2%.
double inverse_erf(double y) {
  const double size = std::abs(y);
  if (!(size < 1)) return size == 1 ? y * INFINITY : NAN;
  constexpr double kShape = 0.147, kSlope = 2 * std::numbers::inv_sqrtpi;
  const double log = std::log1p(-size * size), middle = 2 / (std::numbers::pi * kShape) + log / 2;
  double x = std::sqrt(std::sqrt(middle * middle - log / kShape) - middle);
  for (int step = 0; step < 5; ++step) {
    const double error = size < 0.5 ? std::erf(x) - size : (1 - size) - std::erfc(x);
    x -= error / (kSlope * std::exp(-x * x));
  }
  return std::copysign(x, y);
}

/// std::lgamma writes the sign to a global, which threads would race on.
double log_gamma(double x) {
  int sign;
  return ::lgamma_r(x, &sign);
}

template <class T>
T log_add_exp(T x, T y) {
  if (std::isinf(x) && x == y) return x;
  return larger(x, y) + std::log1p(std::exp(-std::abs(x - y)));
}

template <class T>
T sinc(T x) {
  const T angle = std::numbers::pi_v<T> * x;
  return x == 0 ? 1 : std::sin(angle) / angle;
}

PYINTERP_UNARY(erfc, kFloats, std::erfc(x))
PYINTERP_UNARY(erfinv, kFloats, inverse_erf(x))
PYINTERP_UNARY(lgamma, kFloats, log_gamma(x))
PYINTERP_UNARY(sinc, kFloats, sinc(x))
PYINTERP_UNARY(signbit, kOrdered, std::signbit(x))
PYINTERP_BINARY(logaddexp, kFloats, log_add_exp(x, y))
PYINTERP_BINARY(xlogy, kFloats, x == 0 && y == y ? 0 : x * std::log(y))

PYINTERP_KERNEL(logit) {
  map_elements<1, kFloats, 1>(iter, []<class T>(T x, T eps) {
    if (eps >= 0) x = x < eps ? eps : x > 1 - eps ? 1 - eps : x;
    return std::log(x / (1 - x));
  });
}

PYINTERP_KERNEL(round_decimals) {
  map_elements<1, kFloats, 1>(iter, []<class T>(T x, T decimals) {
    const T unit = static_cast<T>(std::pow(10.0, std::abs(decimals)));
    return decimals < 0 ? std::nearbyint(x / unit) * unit : std::nearbyint(x * unit) / unit;
  });
}

PYINTERP_KERNEL(nan_to_num) {
  if (!is_floating(iter.common_dtype()))
    return map_elements<1, kSigned>(iter, [](int64_t x) { return x; });
  map_elements<1, kFloats, 3>(iter, []<class T>(T x, T nan, T high, T low) {
    return x != x ? nan : x == INFINITY ? high : x == -INFINITY ? low : x;
  });
}

/// The neighbour of a 16-bit float is one step away in its bits, not in float32's.
template <class T>
void next_half(char* const* data, int64_t count, const void*) {
  for (int64_t i = 0; i < count; ++i) {
    T x = reinterpret_cast<const T*>(data[1])[i];
    const T y = reinterpret_cast<const T*>(data[2])[i];
    if (x == y || x != x || y != y) {
      x = x != x ? x : y;
    } else if (x == 0) {
      x.bits = (y.bits & 0x8000) | 1;
    } else {
      x.bits += (x < y) == (x > 0) ? 1 : -1;
    }
    reinterpret_cast<T*>(data[0])[i] = x;
  }
}

PYINTERP_KERNEL(nextafter) {
  const DType dtype = iter.common_dtype();
  if (item_size(dtype) > 2)
    return map_elements<2, kFloats>(iter, [](auto x, auto y) { return std::nextafter(x, y); });
  run_loop(iter, {dtype == DType::Float16 ? next_half<Half> : next_half<BFloat16>,
                  nullptr,
                  {dtype, dtype, dtype}});
}

}  // namespace
}  // namespace pyinterp
