// Loops for division with a remainder, and for integer powers and shifts.
#include <numeric>

#include "kernels/loops/float_math.h"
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
  return (left != 0) & ((left < 0) != (y < 0));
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

/// The same on vectors. It is NaN unless the quotient is small enough for doubles to be exact.
struct Division {
  Division(Floats x, Floats y) {
    using Doubles = nn::Vec<double, 2 * nn::kVectorBytes>;
    const Ints covered = (magnitude(x) < magnitude(y) * 0x1p21f) & (magnitude(y) < INFINITY);
    const Doubles above = __builtin_convertvector(covered ? x : Floats{}, Doubles);
    const Doubles below = __builtin_convertvector(covered ? y : splat(1.f), Doubles);
    // Through floats, since GCC 12 cannot widen 16 integers to doubles when it does not optimise.
    const Floats whole =
        __builtin_convertvector(__builtin_convertvector(above / below, Ints), Floats);
    const Doubles rest = above - __builtin_convertvector(whole, Doubles) * below;
    quotient = only_where(covered, whole);
    left = only_where(covered, with_sign_of(__builtin_convertvector(rest, Floats), x));
    overshot = (left != 0) & ((left < 0) != (y < 0));
  }
  Floats quotient, left;
  Ints overshot;
};

uint64_t power(int64_t base, int64_t exponent) {
  if (exponent < 0 && magnitude(base) != 1) return 0;
  uint64_t result = 1;
  for (uint64_t factor = bits(base), rest = magnitude(exponent); rest; rest >>= 1, factor *= factor)
    if (rest & 1) result *= factor;
  return result;
}

uint64_t gcd(int64_t x, int64_t y) { return std::gcd(magnitude(x), magnitude(y)); }

PYINTERP_BINARY(div_trunc, kOrdered | kExactScalar, quotient(x, y))
PYINTERP_BINARY(gcd, kSigned, gcd(x, y))
PYINTERP_BINARY(lcm, kSigned, x == 0 ? 0 : magnitude(x) / gcd(x, y) * magnitude(y))
PYINTERP_BINARY(lshift, kSigned, bits(y) < 64 ? bits(x) << y : 0)
PYINTERP_BINARY(rshift, kSigned, x >> (bits(y) < 64 ? y : 63))

PYINTERP_KERNEL(div_floor) {
  const auto fast = [](Floats x, Floats y) {
    const Division d(x, y);
    return with_sign_of(d.overshot ? d.quotient - 1 : d.quotient,
                        from_bits(bits_of(x) ^ bits_of(y)));
  };
  map_floats<2, kOrdered | kExactScalar>(iter, fast,
                                         [](auto x, auto y) { return floor_quotient(x, y); });
}

PYINTERP_KERNEL(fmod) {
  map_floats<2, kOrdered>(
      iter, [](Floats x, Floats y) { return Division(x, y).left; },
      [](auto x, auto y) { return leftover(x, y); });
}

PYINTERP_KERNEL(remainder) {
  const auto fast = [](Floats x, Floats y) {
    const Division d(x, y);
    return d.overshot ? d.left + y : d.left;
  };
  map_floats<2, kOrdered>(iter, fast, [](auto x, auto y) { return modulo(x, y); });
}

PYINTERP_KERNEL(pow) {
  if (is_floating(iter.common_dtype())) return math_pow.run(iter);
  map_elements<2, kSigned>(iter, [](int64_t x, int64_t y) { return power(x, y); });
}

}  // namespace
}  // namespace pyinterp
