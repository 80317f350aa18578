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
};
inline constexpr int kNumDTypes = 10;

constexpr int64_t item_size(DType dtype) {
  constexpr int8_t sizes[] = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8};
  return sizes[static_cast<int>(dtype)];
}
constexpr bool is_floating(DType dtype) { return dtype >= DType::Float16; }
/// True for the integer types, and false for bool.
constexpr bool is_integer(DType dtype) { return dtype != DType::Bool && !is_floating(dtype); }

/// "float32" and so on.
std::string_view name_of(DType dtype);
void append(std::string& out, DType dtype);

/// The dtype with this value of ATen's ScalarType, which is how schemas spell their defaults.
std::optional<DType> dtype_from_aten_code(int64_t code);

/// ATen's promotion of two dtypes of equal rank.
DType promote_types(DType a, DType b);
/// Whether a result may be written to an output: never float to integer, nor number to bool.
constexpr bool can_cast(DType from, DType to) {
  return !(is_floating(from) && !is_floating(to)) && !(from != DType::Bool && to == DType::Bool);
}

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

/// Calls `fn.operator()<T>()` with the element type: `visit_dtype(d, [&]<class T>() { ... })`.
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
  }
  return fn.template operator()<double>();
}
// clang-format on

}  // namespace pyinterp
