// Between real numbers and the integers that stand for them.
#include "kernels/loops/nn/instructions.h"
#include "kernels/quantize_loops.h"

namespace pyinterp::nn {
namespace {

template <class Fn>
void visit_quantized(DType dtype, Fn fn) {
  if (dtype == DType::UInt8) fn.template operator()<uint8_t>();
  if (dtype == DType::Int8) fn.template operator()<int8_t>();
  if (dtype == DType::Int16) fn.template operator()<int16_t>();
  if (dtype == DType::Int32) fn.template operator()<int32_t>();
}

/// Rounds to even. From 2^23 on, every float is an integer already.
Vec<float> round_to_even(Vec<float> x) {
  const Vec<float> shift = x < 0 ? splat(-0x1p23f) : splat(0x1p23f);
  return (x > -0x1p23f) & (x < 0x1p23f) ? x + shift - shift : x;
}

void quantize(const float* from, void* to, DType dtype, int64_t count, const Quantize& q) {
  constexpr int64_t kRun = 256;
  constexpr int64_t kHighestFloat = INT32_MAX - 127;  // The last float32 that int32 holds.
  const auto lowest = splat<float>(q.range.lowest);
  const auto highest = splat<float>(smaller(q.range.highest, kHighestFloat));
  const float inverse = q.inverse_scale, before = q.zero_before, after = q.zero_after;
  for (int64_t first = 0; first < count; first += kRun) {
    const int64_t length = smaller(kRun, count - first);
    int32_t wide[kRun];
    for_vectors<float>(0, length, [&](auto lanes) {
      Vec<float> x = round_to_even(rounded(lanes.get(from + first) * inverse) + before) + after;
      x = x == x ? x : Vec<float>{};
      x = x < lowest ? lowest : x;
      store(wide + lanes.at, __builtin_convertvector(x > highest ? highest : x, Ints));
    });
    visit_quantized(dtype, [&]<class T>() {
      T* out = static_cast<T*>(to) + first;
      for (int64_t i = 0; i < length; ++i) out[i] = static_cast<T>(wide[i]);
    });
  }
}

void dequantize(const void* from, DType dtype, float* to, int64_t count, float scale, float zero) {
  visit_quantized(dtype, [=]<class T>() {
    const T* integers = static_cast<const T*>(from);
    for (int64_t i = 0; i < count; ++i) to[i] = (static_cast<float>(integers[i]) - zero) * scale;
  });
}

Extent extent(const float* x, int64_t count) {
  const auto lesser = [](auto a, auto b) { return (a < b) | (a != a) ? a : b; };
  const auto greater = [](auto a, auto b) { return (a > b) | (a != a) ? a : b; };
  Vec<float> least = {}, greatest = {};
  for_vectors<float>(0, count, [&](auto lanes) {
    least = lesser(least, lanes.get(x));
    greatest = greater(greatest, lanes.get(x));
  });
  return {fold_lanes<float>(least, lesser), fold_lanes<float>(greatest, greater)};
}

}  // namespace

REGISTER_DISPATCH(quantize_stub, quantize);
REGISTER_DISPATCH(dequantize_stub, dequantize);
REGISTER_DISPATCH(extent_stub, extent);

}  // namespace pyinterp::nn
