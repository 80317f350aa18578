// Loops for special functions, and for those that look at how a float is stored.
//
// The polynomials are Chebyshev interpolants, lowest power first, each within 2e-7 of its function.
#include "kernels/loops/float_math.h"

namespace pyinterp {
namespace {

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

Floats error_function(Floats x) {
  // erf(x) / x in x^2 up to 1, and log(erfc(x)) in x - 1 from there to 4, where erf rounds to 1.
  const Floats size = magnitude(x) > 4 ? splat(4.f) : magnitude(x);
  const Floats near = x * polynomial(x * x, 1.12837911f, -0.37612626f, 0.112835944f, -0.0268542115f,
                                     0.00518908724f, -0.00080168643f, 7.87587487e-05f);
  const Floats tail = nn::exp(polynomial(size - 1, -1.84960556f, -2.63896775f, -0.84310472f,
                                         -0.041575741f, 0.0100778081f, -0.00205430086f,
                                         0.000320239575f, -3.29608301e-05f, 1.6371514e-06f));
  return size < 1 ? near : with_sign_of(1 - tail, x);
}

Floats complementary_error_function(Floats x) {
  // erfc(x) exp(x^2) / t is smooth in t. The square of `high` is exact, which the tail needs.
  const Floats size = magnitude(x) > 9 ? splat(9.f) : magnitude(x), t = 2 / (2 + size);
  const Floats high = from_bits(bits_of(size) & 0xfffff000);
  const Floats tail =
      nn::exp(-high * high) * nn::exp((high - size) * (high + size)) * t *
      polynomial(t - 0.5f, 0.510791361f, 0.68716085f, 0.558938324f, 0.145750046f, -0.171853319f,
                 -0.103157401f, 0.0953626931f, 0.0491142832f, -0.0600128062f);
  return only_where((x < 9) & (x != 0), x < 0 ? 2 - tail : tail);
}

Floats inverse_erf(Floats y) {
  // erfinv(y) / y is smooth in w near the middle, and in the root of w towards the ends.
  const Floats w = -logarithm((1 - y) * (1 + y));
  const Floats middle = polynomial(
      w - 2.5f, 1.50140941f, 0.24664028f, -0.00417739293f, -0.00125272642f, 0.000218349393f,
      -4.9724199e-06f, -3.46398519e-06f, 4.68131361e-07f, 2.33359678e-08f, -8.93192631e-09f);
  const Floats ends = polynomial(square_root(w) - 3, 2.83297706f, 1.00167465f, 0.00943724997f,
                                 -0.00762936566f, 0.00575111574f, -0.00365070999f, 0.00132036617f,
                                 7.97340399e-05f, -0.000176285932f);
  return y * (w < 5 ? middle : ends);
}

Floats log_gamma(Floats x) {
  // Below 8, gamma(x + 1) = x gamma(x) leads from gamma(2 + t), with t from -1/2 to 1/2.
  const Ints large = x >= 8;
  const Floats whole = nearest_integer(x), t = x - whole;
  const Floats near_two =
      t * polynomial(t, 0.422784328f, 0.322467029f, -0.0673532635f, 0.0205812398f, -0.00736642163f,
                     0.0028819656f, -0.00131256238f, 0.000563159236f);
  Floats factor = whole == 0 ? x * (1 + x) : whole == 1 ? x : splat(1.f);
  for (float k = 2; k < 8; ++k) factor = whole > k ? factor * (t + k) : factor;
  const Floats log = logarithm(large ? x : factor), inverse = 1 / x;
  const Floats stirling =
      (x - 0.5f) * (log - 1) +
      (0.418938533f + inverse * polynomial(inverse * inverse, 1.f / 12, -1.f / 360));
  return only_where(x > 0, large ? stirling : whole < 2 ? near_two - log : near_two + log);
}

Floats log_add_exp(Floats x, Floats y) {
  // The last term gives back what rounding took from the sum.
  const Floats smaller = nn::exp(-magnitude(x - y)), sum = 1 + smaller;
  return (x > y ? x : y) + (logarithm(sum) + (smaller - (sum - 1)) / sum);
}

/// A negative `eps` stands for none.
template <class T>
T odds(T x, T eps) {
  const T bounded = x < eps ? eps : x > 1 - eps ? 1 - eps : x;
  x = eps >= 0 ? bounded : x;
  return x / (1 - x);
}

PYINTERP_KERNEL(sigmoid) {
  map_floats<1>(
      iter, [](Floats x) { return 1 / (1 + nn::exp(-x)); },
      [](auto x) { return 1 / (1 + std::exp(-x)); });
}

PYINTERP_KERNEL(erf) {
  map_floats<1>(
      iter, [](Floats x) { return error_function(x); }, [](auto x) { return std::erf(x); });
}

PYINTERP_KERNEL(erfc) {
  map_floats<1>(
      iter, [](Floats x) { return complementary_error_function(x); },
      [](auto x) { return std::erfc(x); });
}

PYINTERP_KERNEL(erfinv) {
  map_floats<1>(
      iter, [](Floats x) { return inverse_erf(x); }, [](double x) { return inverse_erf(x); });
}

PYINTERP_KERNEL(lgamma) {
  map_floats<1>(iter, [](Floats x) { return log_gamma(x); }, [](double x) { return log_gamma(x); });
}

PYINTERP_KERNEL(logaddexp) {
  map_floats<2>(
      iter, [](Floats x, Floats y) { return log_add_exp(x, y); },
      [](auto x, auto y) { return log_add_exp(x, y); });
}

PYINTERP_KERNEL(xlogy) {
  map_floats<2>(
      iter, [](Floats x, Floats y) { return (x == 0) & (y == y) ? Floats{} : x * logarithm(y); },
      [](auto x, auto y) { return x == 0 && y == y ? 0 : x * std::log(y); });
}

PYINTERP_KERNEL(logit) {
  map_floats<1, kFloats, 1>(
      iter, [](Floats x, Floats eps) { return logarithm(odds(x, eps)); },
      [](auto x, auto eps) { return std::log(odds(x, eps)); });
}

/// The squares of floats neither overflow nor round as doubles.
float hypotenuse(float x, float y) {
  const auto length = static_cast<float>(std::sqrt(double{x} * x + double{y} * y));
  return (std::abs(x) == INFINITY) | (std::abs(y) == INFINITY) ? INFINITY : length;
}
double hypotenuse(double x, double y) { return std::hypot(x, y); }

PYINTERP_BINARY(hypot, kFloats, hypotenuse(x, y))
PYINTERP_UNARY(sinc, kFloats, sinc(x))
PYINTERP_UNARY(signbit, kOrdered, kIsFloat<T> ? std::copysign(T(1), x) < 0 : x < 0)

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

template <class T>
T next_after(T x, T y) {
  using Integer = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  const Integer step = (x < y) == (x > 0) ? 1 : -1;
  const T neighbour = x == 0 ? std::copysign(std::numeric_limits<T>::denorm_min(), y)
                             : std::bit_cast<T>(std::bit_cast<Integer>(x) + step);
  return (x != x) | (y != y) ? x + y : x == y ? y : neighbour;
}

PYINTERP_KERNEL(nextafter) {
  const DType dtype = iter.common_dtype();
  if (item_size(dtype) > 2)
    return map_elements<2, kFloats>(iter, [](auto x, auto y) { return next_after(x, y); });
  run_loop(iter, {dtype == DType::Float16 ? next_half<Half> : next_half<BFloat16>,
                  nullptr,
                  {dtype, dtype, dtype}});
}

}  // namespace
}  // namespace pyinterp
