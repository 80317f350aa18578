// The two 16-bit float types. They only store: arithmetic converts to float first.
#pragma once

#include <bit>
#include <cstdint>

namespace pyinterp {

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  BFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    const uint32_t nearest_even = wide + 0x7fff + ((wide >> 16) & 1);
    bits = value != value ? uint16_t{0x7fc0} : static_cast<uint16_t>(nearest_even >> 16);
  }
  operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

struct Half {
  uint16_t bits;

  Half() = default;
  Half(float value);
  operator float() const {
    const uint32_t sign = uint32_t{bits & 0x8000u} << 16;
    const uint32_t rest = uint32_t{bits & 0x7fffu} << 13;
    // Multiplying rebiases the exponent, and normalises subnormals on the way.
    const auto finite = std::bit_cast<uint32_t>(std::bit_cast<float>(rest) * 0x1p112f);
    return std::bit_cast<float>(sign | (rest >= 0x0f800000 ? rest | 0x7f800000 : finite));
  }
};

}  // namespace pyinterp
