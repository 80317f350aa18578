// The loops that the matmuls of every weight format share. docs/internals/kernels.md explains them.
#pragma once

#include "kernels/weight_formats.h"

namespace pyinterp::nn {

/// Makes Plain panels of `depth` rows and `columns` columns of `b`, which may pass its last one.
DECLARE_DISPATCH(void(const Gemm&, int64_t row, int64_t depth, int64_t column, int64_t columns,
                      void* to),
                 pack_columns_stub);
/// Copies a block that fits in the cache to rows that are `stride` apart.
DECLARE_DISPATCH(void(DType, Matrix from, int64_t rows, int64_t columns, void* to, int64_t stride),
                 copy_block_stub);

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
