// The loops that multiply by a packed matrix. docs/internals/kernels.md explains the scheme.
//
// A packed matrix is a row of *panels*, one after another in memory. A panel is a run of *steps*
// down k, and a step is one cache line: a 32-bit word for each of 16 columns (or 8 doubles). Every
// instruction set reads this one layout.
#pragma once

#include <optional>

#include "kernels/nn_loops.h"

namespace pyinterp::nn {

/// What a word holds, lowest k in the lowest bits.
enum class Packing : uint8_t {
  Plain,     ///< One element of the product's dtype.
  BFloat16,  ///< Two elements.
  Int8,      ///< Four elements, each plus 128.
};

inline constexpr int64_t kStepBytes = 64;
inline constexpr int64_t kPanelColumns = kStepBytes / sizeof(float);
/// Int8 panels are padded to a multiple of this depth.
inline constexpr int64_t kInt8Block = 32;
/// No tile is wider, so threads may divide the columns at its multiples.
inline constexpr int64_t kWidestTile = 64;

/// The sizes of a packed (k, n) matrix. Padding counts as zeros.
struct PackedShape {
  Packing packing;
  DType dtype;
  int64_t k, n;

  constexpr int64_t columns() const {
    return round_up(n, packing == Packing::Int8 ? kWidestTile : 2 * kPanelColumns);
  }
  constexpr int64_t steps() const {
    if (packing == Packing::Int8) return round_up(k, kInt8Block) / 4;
    return packing == Packing::BFloat16 ? ceil_div(k, 2) : k;
  }
  /// Where the panel that starts at `column` lies, in bytes.
  constexpr int64_t offset_of(int64_t column) const { return column * steps() * item_size(dtype); }
  /// Int8 panels are followed by a float32 scale for each column, and then an int32 sum for each.
  constexpr int64_t scales_offset() const { return offset_of(columns()); }
  constexpr int64_t sums_offset() const { return scales_offset() + columns() * 4; }
  constexpr int64_t nbytes() const {
    return packing == Packing::Int8 ? sums_offset() + columns() * 4 : offset_of(columns());
  }
};

/// Packs the `b` of a product. For Int8, real numbers are scaled so that each column's largest is
/// 127, and integers are kept.
DECLARE_DISPATCH(void(const Gemm&, Packing, void* to), pack_stub);
/// Makes Plain panels of `depth` rows and `columns` columns of `b`, which may pass its last one.
DECLARE_DISPATCH(void(const Gemm&, int64_t row, int64_t depth, int64_t column, int64_t columns,
                      void* to),
                 pack_columns_stub);
/// Copies a block that fits in the cache to rows that are `stride` apart.
DECLARE_DISPATCH(void(DType, Matrix from, int64_t rows, int64_t columns, void* to, int64_t stride),
                 copy_block_stub);

/// float32 products with a `packed_b`. The first rounds `a` to bfloat16 if the CPU multiplies that
/// type, and the second multiplies `a` as it is by Int8 panels.
DECLARE_DISPATCH(void(const Gemm&), bfloat16_gemm_stub);
DECLARE_DISPATCH(void(const Gemm&), int8_weight_gemm_stub);

/// Says that each element of `a` is `step * (q - zero)` for some int8 `q`, so that sums are exact.
/// The product has no alpha.
struct Grid {
  float step = 1;
  int32_t zero = 0;
  bool integer_result = false;  ///< `c` gets the sums of `(q - zero) * b`, as int32.
};

/// A product of integers, with Int8 panels. Without a grid, each block within a row of `a` gets a
/// scale of its own. `column_sums` are those of the packed matrix.
DECLARE_DISPATCH(void(const Gemm&, const std::optional<Grid>&, const int32_t* column_sums),
                 int8_gemm_stub);

/// For a `b` of fewer than 16 contiguous columns, and an `a` of contiguous rows: a dot product for
/// each element, in another order than that of gemm_stub.
DECLARE_DISPATCH(void(const Gemm&), narrow_gemm_stub);

/// The values of `a @ b * alpha` for a block of a product's result.
struct Sums {
  void* data;  ///< It may be that block of `c`, and is overwritten.
  int64_t stride;
  int64_t row, rows, column, columns;
};
/// Does the rest of the product's formula, and writes the block of `c`.
DECLARE_DISPATCH(void(const Gemm&, const Sums&), finish_stub);
/// The same where `bias`, `addend`, `gate` and `c` are bfloat16, with no scale or norm. It rounds
/// wherever separate operators would.
DECLARE_DISPATCH(void(const Gemm&, const Sums&), finish_bfloat16_stub);

/// The dot-product instructions that this CPU adds to an instruction set.
struct DotProducts {
  bool int8 = false, bfloat16 = false;
};
DotProducts dot_products(CpuCapability capability);

}  // namespace pyinterp::nn
