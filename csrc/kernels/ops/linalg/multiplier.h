// Chooses the loop for a matmul, gets it the packed weight, and shares its work among idle cores.
#pragma once

#include "kernels/ops/fused.h"
#include "kernels/ops/linalg/packed_weight.h"

namespace pyinterp::nn {

/// A float32 matmul by a matrix, with no rows and nowhere to go yet.
Gemm matmul_by(const Tensor& weight, WeightOrder order);

/// Multiplies by one right operand, any number of times. The loop never depends on the number of
/// rows or threads, so neither does any bit of a row.
class Multiplier {
 public:
  /// For right operands that differ from call to call. Their elements must be in memory.
  Multiplier() = default;
  /// `gemm.b` is a right_matrix of `weight`. A lower precision applies if the weight is frozen and
  /// large enough to pack. An int8 weight is multiplied as integers if `a` lies on a grid.
  Multiplier(const Gemm& gemm, const Tensor& weight, Precision precision,
             std::optional<Grid> grid = std::nullopt, User user = User::Caller);

  /// False if making one would pack the frozen weight, to keep it.
  static bool is_ready(const Gemm& gemm, const Tensor& weight, Precision precision);

  void operator()(Gemm gemm) const;

 private:
  struct Choice {
    Packing packing = Packing::Plain;
    bool rounds = false;  ///< Which of the format's two loops it takes.
  };
  static Choice choose(const Gemm& gemm, const Tensor& weight, Precision precision, bool has_grid);

  void run_on_threads(const Gemm& gemm, const PackedShape& shape, const MatmulLoop& loop,
                      int64_t work, int threads) const;

  Choice choice_;
  std::optional<Grid> grid_;
  std::shared_ptr<const char> kept_panels_;
  std::optional<Scratch> own_panels_;  // For a weight whose storage keeps none.
};

}  // namespace pyinterp::nn
