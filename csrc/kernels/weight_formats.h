// The formats in which a matmul's right operand is packed. docs/internals/kernels.md explains them.
//
// A packed matrix is a row of *panels*, one after another in memory, and then its scales. A panel
// is a run of *steps* down k, and a step is one cache line: a 32-bit word for each of 16 columns
// (or 8 doubles). Every instruction set reads this one layout. Exports store int8 and int4 in it,
// so those two cannot change.
#pragma once

#include <optional>

#include "kernels/nn_loops.h"

namespace pyinterp::nn {

inline constexpr int64_t kStepBytes = 64;
inline constexpr int64_t kPanelColumns = kStepBytes / sizeof(float);
/// No tile is wider, so threads may divide the columns at its multiples.
inline constexpr int64_t kWidestTile = 64;
/// So many integers down k share a scale: activations, and int4 weights.
inline constexpr int64_t kInt8Block = 32;
/// The steps that hold two blocks of int4: one for their scales, and four for each one's codes.
inline constexpr int64_t kInt4Steps = 9;

/// What a word holds, lowest k in the lowest bits.
enum class Packing : uint8_t {
  Plain,     ///< One element of the matmul's dtype.
  Float16,   ///< Two elements.
  BFloat16,  ///< Two elements.
  /// Four integers, each plus 128. An element is its integer times its column's scale.
  Int8,
  /// Eight codes: four in the low halves of its bytes, and the next four in the high halves. A word
  /// of scales has the bytes `root` and `zero` of one block, and then those of the next. An element
  /// is `(code - zero / 16) * root * root`, times its column's scale and its input's.
  Int4,
};

struct PackedShape;
using Packer = DispatchStub<void(const Gemm&, void* to)>;
using MatmulLoop = DispatchStub<void(const Gemm&)>;
using Unpacker = void(const PackedShape&, const char* packed, int64_t column, float* to);

extern Packer pack_plain_stub, pack_float16_stub, pack_bfloat16_stub, pack_int8_stub,
    pack_int4_stub;
extern MatmulLoop float16_gemm_stub, bfloat16_gemm_stub, bfloat16_dots_stub, int8_gemm_stub,
    int8_dots_stub, int4_dots_stub;
Unpacker unpack_plain, unpack_float16, unpack_bfloat16, unpack_int8, unpack_int4;

struct WeightFormat {
  const char* name;
  /// The dtype whose every value it keeps, besides Plain's own.
  std::optional<DType> holds;
  /// k is padded to a multiple of `depth`, which takes `steps` steps, and n to one of `columns`.
  int64_t depth, steps, columns;
  /// After the panels come a float32 scale for each column, an int32 sum of each column's integers,
  /// and a float32 scale for each input, or those of them that it has.
  bool column_scales, column_sums, input_scales;

  /// Packs the `b` of a matmul, on all idle cores.
  const Packer* pack;
  /// Writes one column as float32.
  Unpacker* unpack;
  /// Widens the weights in registers, and gives the bits that Plain would.
  const MatmulLoop* exact;
  /// Rounds `a` too, as far as the CPU's dot products need.
  const MatmulLoop* rounding;
};

// clang-format off
/// In the order of Packing.
inline constexpr WeightFormat kWeightFormats[] = {
  {"float32",  std::nullopt,    1,  1,          32, false, false, false, &pack_plain_stub,    unpack_plain,    &gemm_stub,          nullptr},
  {"float16",  DType::Float16,  2,  1,          32, false, false, false, &pack_float16_stub,  unpack_float16,  &float16_gemm_stub,  nullptr},
  {"bfloat16", DType::BFloat16, 2,  1,          32, false, false, false, &pack_bfloat16_stub, unpack_bfloat16, &bfloat16_gemm_stub, &bfloat16_dots_stub},
  {"int8",     DType::Int8,     32, 8,          64, true,  true,  false, &pack_int8_stub,     unpack_int8,     &int8_gemm_stub,     &int8_dots_stub},
  {"int4",     std::nullopt,    64, kInt4Steps, 64, true,  false, true,  &pack_int4_stub,     unpack_int4,     nullptr,             &int4_dots_stub},
};
// clang-format on

constexpr const WeightFormat& format_of(Packing packing) {
  return kWeightFormats[static_cast<int>(packing)];
}

/// The format that keeps every value of a floating-point dtype in the fewest bytes.
constexpr Packing exact_packing(DType dtype) {
  if (dtype == DType::Float16) return Packing::Float16;
  return dtype == DType::BFloat16 ? Packing::BFloat16 : Packing::Plain;
}

/// The sizes of a packed (k, n) matrix, with offsets in bytes. Padding counts as zeros.
struct PackedShape {
  Packing packing;
  DType dtype;
  int64_t k, n;
  bool operator==(const PackedShape&) const = default;

  constexpr const WeightFormat& format() const { return format_of(packing); }
  constexpr int64_t columns() const { return round_up(n, format().columns); }
  constexpr int64_t depth() const { return round_up(k, format().depth); }
  constexpr int64_t steps() const { return ceil_div(k, format().depth) * format().steps; }
  /// Where the panel that starts at `column` lies.
  constexpr int64_t offset_of(int64_t column) const { return column * steps() * item_size(dtype); }
  constexpr int64_t scales_offset() const { return offset_of(columns()); }
  constexpr int64_t sums_offset() const {
    return scales_offset() + format().column_scales * columns() * 4;
  }
  constexpr int64_t input_scales_offset() const {
    return sums_offset() + format().column_sums * columns() * 4;
  }
  constexpr int64_t nbytes() const {
    return input_scales_offset() + format().input_scales * depth() * 4;
  }
};

}  // namespace pyinterp::nn
