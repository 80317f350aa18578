// Functions of float32 vectors, and kernels made of them.
//
// A function here covers ordinary arguments only, and gives NaN for the rest. `map_floats` computes
// those lanes again, one at a time, so an element's result never depends on its neighbours.
#pragma once

#include <numbers>

#include "kernels/loops/nn/vec.h"
#include "kernels/ops/pointwise/loops.h"

namespace pyinterp {
namespace {

using Floats = nn::Vec<float>;
using Ints = nn::Vec<int32_t>;
using Bits = nn::Vec<uint32_t>;
using nn::polynomial;
using nn::splat;

constexpr uint32_t kSignBit = 0x80000000;

inline Bits bits_of(Floats x) { return reinterpret_cast<Bits>(x); }
inline Floats from_bits(Bits bits) { return reinterpret_cast<Floats>(bits); }
inline Floats magnitude(Floats x) { return from_bits(bits_of(x) & ~kSignBit); }
inline Floats with_sign_of(Floats size, Floats sign) {
  return from_bits(bits_of(magnitude(size)) | (bits_of(sign) & kSignBit));
}
inline Floats only_where(Ints covered, Floats result) { return covered ? result : splat(NAN); }
/// For magnitudes below 2^22.
inline Floats nearest_integer(Floats x) { return (x + 0x1.8p23f) - 0x1.8p23f; }

inline Floats square_root(Floats x) {
  for (int i = 0; i < nn::kLanes<float>; ++i) x[i] = std::sqrt(x[i]);
  return x;
}

/// Within 2e-7 relative, for positive normal numbers.
inline Floats logarithm(Floats x) {
  // x = 2^exponent (1 + f), where 1 + f is from sqrt(1/2) to sqrt(2), and log(1 + f) = 2 atanh(s).
  constexpr uint32_t kRootOfHalf = 0x3f3504f3;
  const Ints exponent = reinterpret_cast<Ints>(bits_of(x) - kRootOfHalf) >> 23;
  const Floats f = from_bits(bits_of(x) - (reinterpret_cast<Bits>(exponent) << 23)) - 1;
  const Floats s = f / (2 + f), z = s * s;
  const Floats rest = f - s * (f - z * polynomial(z, 2.f / 3, 2.f / 5, 2.f / 7, 2.f / 9));
  const Floats result =
      __builtin_convertvector(exponent, Floats) * std::numbers::ln2_v<float> + rest;
  return only_where((x >= 0x1p-126f) & (x < INFINITY), result);
}

/// Runs `Fast` on float32 and the half types, and `Exact` on the lanes where that gives NaN and on
/// other dtypes. Both take the inputs and then the parameters: one or two arguments in all.
template <size_t kInputs, unsigned kFlags = kFloats, size_t kParameters = 0, class Fast,
          class Exact>
void map_floats(const TensorIterator& iter, Fast, Exact exact) {
  const DType dtype = iter.common_dtype();
  if (!is_floating(dtype) || dtype == DType::Float64)
    return map_elements<kInputs, kFlags, kParameters>(iter, exact);
  const auto loop = [](char* const* data, int64_t count, const void* context) {
    const auto call = [](auto function, auto x, [[maybe_unused]] auto y) {
      if constexpr (kInputs + kParameters == 1) {
        return function(x);
      } else {
        return function(x, y);
      }
    };
    auto* out = reinterpret_cast<float*>(data[0]);
    const auto* first = reinterpret_cast<const float*>(data[1]);
    const auto* last = reinterpret_cast<const float*>(data[kInputs]);
    const Floats parameter = splat(*static_cast<const float*>(context));
    nn::for_vectors<float>(0, count, [&](auto lanes) __attribute__((flatten)) {
      constexpr float kOrdinary = 0.5;
      const Floats x = lanes.get(first, kOrdinary);
      const Floats y = kParameters ? parameter : lanes.get(last, kOrdinary);
      const Floats result = call(Fast{}, x, y);
      lanes.put(out, result);
      if (!nn::fold_lanes<int32_t>(result != result, [](auto a, auto b) { return a | b; })) return;
      const int64_t used = nn::smaller(nn::kLanes<float>, count - lanes.at);
#pragma GCC unroll 1
      for (int64_t i = 0; i < used; ++i) {
        if (result[i] != result[i]) out[lanes.at + i] = call(Exact{}, x[i], y[i]);
      }
    });
  };
  const float parameter = kParameters ? iter.parameters()[0].to_scalar().to<float>() : 0;
  constexpr DType kFloat = DType::Float32;
  run_loop(iter, {loop, &parameter, {kFloat, kFloat, kFloat}, (kFlags & kExactScalar) != 0});
}

}  // namespace
}  // namespace pyinterp
