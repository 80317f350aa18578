// Random numbers from the calling interpreter's stream.
#pragma once

#include <bit>
#include <cmath>

#include "pyinterp/caller.h"
#include "pyinterp/dispatch_stub.h"
#include "pyinterp/value.h"

namespace pyinterp {

/// A reserved run of the stream. Each draw is a function of the seed and its position (SplitMix64).
class Draws {
 public:
  /// Reserves `count` draws for `out`. Meta has no data, so it takes none.
  Draws(const Tensor& out, uint64_t count) {
    const RandomStream stream = reserve_random(out.is_meta() ? 0 : count);
    base_ = mix(stream.seed) + stream.position * kGamma;
  }

  uint64_t bits(int64_t i) const { return mix(base_ + (static_cast<uint64_t>(i) + 1) * kGamma); }
  /// In [0, 1), with `digits` binary digits.
  double uniform(int64_t i, int digits = 53) const {
    return static_cast<double>(static_cast<int64_t>(bits(i) >> (64 - digits))) /
           static_cast<double>(uint64_t{1} << digits);
  }
  /// In [0, bound).
  uint64_t below(int64_t i, uint64_t bound) const {
    return static_cast<uint64_t>(__uint128_t{bits(i)} * bound >> 64);
  }
  /// In (0, 1). The draw is the fraction of a double from 1 to 2, which needs no conversion.
  double positive(int64_t i) const {
    return std::bit_cast<double>(bits(i) >> 12 | 0x3ff0000000000000) - (1 - 0x1p-53);
  }
  /// Exponential with rate 1. It is never zero.
  double exponential(int64_t i) const { return -std::log(positive(i)); }

 private:
  static constexpr uint64_t kGamma = 0x9e3779b97f4a7c15;
  static uint64_t mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }
  uint64_t base_;
};

/// Fills an array of float32 or a half type with normal values. Each two draws make two.
DECLARE_DISPATCH(void(void* out, DType, int64_t count, const Draws&, float mean, float std),
                 normal_values_stub);

/// How many binary digits of an integer `dtype` holds exactly.
constexpr int exact_digits(DType dtype) {
  constexpr int8_t digits[] = {1, 8, 7, 15, 31, 63, 11, 8, 24, 53};
  return digits[static_cast<int>(dtype)];
}

/// ATen's schemas take a Generator, but there is only the interpreter's own stream.
inline void check_no_generator(const Value& generator) {
  PYINTERP_CHECK_AS(NotImplemented, generator.is_none(),
                    "generator must be None; seed this interpreter with manual_seed() instead");
}

}  // namespace pyinterp
