#include "pyinterp/dtype.h"

#include <algorithm>

namespace pyinterp {

std::string_view name_of(DType dtype) {
  constexpr std::string_view names[] = {"bool",    "uint8",   "int8",     "int16",
                                        "int32",   "int64",   "float16",  "bfloat16",
                                        "float32", "float64", "complex64"};
  return names[static_cast<int>(dtype)];
}

void append(std::string& out, DType dtype) { out += name_of(dtype); }

std::optional<DType> dtype_from_aten_code(int64_t code) {
  constexpr int64_t codes[] = {11, 0, 1, 2, 3, 4, 5, 15, 6, 7, 9};
  const auto* found = std::ranges::find(codes, code);
  if (found == std::end(codes)) return std::nullopt;
  return static_cast<DType>(found - codes);
}

DType promote_types(DType a, DType b) {
  if (a > b) std::swap(a, b);
  // The enum is in promotion order, but for two pairs where neither type holds the other.
  if (a == DType::UInt8 && b == DType::Int8) return DType::Int16;
  if (a == DType::Float16 && b == DType::BFloat16) return DType::Float32;
  PYINTERP_CHECK_AS(NotImplemented, a != DType::Float64 || !is_complex(b),
                    "float64 with complex64 would give complex128, which is not supported; ",
                    "convert the float64 tensor with float() first");
  return b;
}

void refuse_complex() { fail(ErrorKind::NotImplemented, "not implemented for complex64"); }

Half::Half(float value) {
  const auto wide = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = wide & 0x7fffffff;
  uint32_t narrow;
  if (magnitude >= 0x47800000) {  // 2^16 and above, infinity and NaN.
    narrow = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
  } else if (magnitude < 0x38800000) {
    // A subnormal: adding 0.5 leaves it, rounded, in the low bits.
    narrow = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5f) - 0x3f000000;
  } else {
    narrow = (magnitude - 0x38000000 + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  }
  bits = static_cast<uint16_t>(((wide >> 16) & 0x8000) | narrow);
}

}  // namespace pyinterp
