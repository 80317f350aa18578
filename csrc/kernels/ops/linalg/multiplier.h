// Chooses the loop for a product, gets it the packed weight, and shares its work among idle cores.
#pragma once

#include "kernels/ops/linalg/packed_weight.h"
#include "kernels/ops/linalg/precision.h"

namespace pyinterp::nn {

/// Multiplies by one right operand, any number of times. The loop never depends on the number of
/// rows or threads, so neither does any bit of a row.
class Multiplier {
 public:
  /// For right operands that differ from call to call. Their elements must be in memory.
  Multiplier() = default;
  /// `gemm.b` is a right_matrix of `weight`. A lower precision applies if the weight is frozen and
  /// large enough to pack. An int8 weight is multiplied as integers if `a` lies on a grid.
  Multiplier(const Gemm& gemm, const Tensor& weight, Precision precision,
             std::optional<Grid> grid = std::nullopt);

  /// False if making one would pack the frozen weight, to keep it.
  static bool is_ready(const Gemm& gemm, const Tensor& weight, Precision precision);

  void operator()(Gemm gemm) const;

 private:
  enum class Loop : uint8_t { Plain, BFloat16, Int8Weight, Int8 };
  static Loop choose(const Gemm& gemm, const Tensor& weight, Precision precision, bool has_grid);
  static Packing packing_of(Loop loop);

  PackedShape packed_shape(const Gemm& gemm) const;
  void run(const Gemm& gemm, int64_t first_column, const int32_t* column_sums) const;
  void run_on_threads(const Gemm& gemm, const int32_t* column_sums, int64_t work,
                      int threads) const;

  Loop loop_ = Loop::Plain;
  std::optional<Grid> grid_;
  const void* panels_ = nullptr;
  std::optional<Scratch> own_panels_;  // For a weight whose storage keeps none.
};

}  // namespace pyinterp::nn
