// Element types.
#pragma once

#include <optional>

#include "pyinterp/error.h"
#include "pyinterp/half.h"

namespace pyinterp {

enum class DType : uint8_t {
  Bool,
  UInt8,
  Int8,
  Int16,
  Int32,
  Int64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Complex64,
};
inline constexpr int kNumDTypes = 11;

/// An element of a complex64 tensor, laid out as `std::complex<float>` is.
struct Complex64 {
  float real, imag;
};

constexpr int64_t item_size(DType dtype) {
  constexpr int8_t sizes[] = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8, 8};
  return sizes[static_cast<int>(dtype)];
}
/// True for the real floating-point types, and false for complex64.
constexpr bool is_floating(DType dtype) {
  return dtype >= DType::Float16 && dtype <= DType::Float64;
}
/// True for the integer types, and false for bool.
constexpr bool is_integer(DType dtype) { return dtype >= DType::UInt8 && dtype <= DType::Int64; }
constexpr bool is_complex(DType dtype) { return dtype == DType::Complex64; }
/// 0 for bool, 1 for the integers, 2 for the floats and 3 for complex64.
constexpr int category_of(DType dtype) {
  return is_complex(dtype) ? 3 : is_floating(dtype) ? 2 : is_integer(dtype) ? 1 : 0;
}

/// "float32" and so on.
std::string_view name_of(DType dtype);
void append(std::string& out, DType dtype);

/// The dtype with this value of ATen's ScalarType, which is how schemas spell their defaults.
std::optional<DType> dtype_from_aten_code(int64_t code);

/// ATen's promotion of two dtypes of equal rank. Throws where the answer would be complex128.
DType promote_types(DType a, DType b);
/// Whether a result may be written to an output: never to one of a lower category.
constexpr bool can_cast(DType from, DType to) { return category_of(from) <= category_of(to); }
/// Throws the NotImplemented error of an operator that has no loop for complex64.
[[noreturn]] void refuse_complex();

template <class T>
inline constexpr DType dtype_of = T::is_not_an_element_type;
// clang-format off
template <> inline constexpr DType dtype_of<bool> = DType::Bool;
template <> inline constexpr DType dtype_of<uint8_t> = DType::UInt8;
template <> inline constexpr DType dtype_of<int8_t> = DType::Int8;
template <> inline constexpr DType dtype_of<int16_t> = DType::Int16;
template <> inline constexpr DType dtype_of<int32_t> = DType::Int32;
template <> inline constexpr DType dtype_of<int64_t> = DType::Int64;
template <> inline constexpr DType dtype_of<Half> = DType::Float16;
template <> inline constexpr DType dtype_of<BFloat16> = DType::BFloat16;
template <> inline constexpr DType dtype_of<float> = DType::Float32;
template <> inline constexpr DType dtype_of<double> = DType::Float64;
template <> inline constexpr DType dtype_of<Complex64> = DType::Complex64;

/// Calls `fn.operator()<T>()` with the element type: `visit_dtype(d, [&]<class T>() { ... })`.
/// It throws for complex64, so `fn` need only compile for the real types.
template <class Fn>
decltype(auto) visit_dtype(DType dtype, Fn&& fn) {
  switch (dtype) {
    case DType::Bool: return fn.template operator()<bool>();
    case DType::UInt8: return fn.template operator()<uint8_t>();
    case DType::Int8: return fn.template operator()<int8_t>();
    case DType::Int16: return fn.template operator()<int16_t>();
    case DType::Int32: return fn.template operator()<int32_t>();
    case DType::Int64: return fn.template operator()<int64_t>();
    case DType::Float16: return fn.template operator()<Half>();
    case DType::BFloat16: return fn.template operator()<BFloat16>();
    case DType::Float32: return fn.template operator()<float>();
    case DType::Float64: break;
    case DType::Complex64: refuse_complex();
  }
  return fn.template operator()<double>();
}
// clang-format on

}  // namespace pyinterp
