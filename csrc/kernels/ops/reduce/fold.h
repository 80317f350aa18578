// The inner loops of reductions.
#pragma once

#include "kernels/iterator/chunks.h"

namespace pyinterp {

enum class Fold : uint8_t {
  Sum,
  Product,
  Max,
  Min,
  // For floats only.
  NanSum,
  SquaredDeviations,  ///< From each accumulator's companion.
  AbsSum,
  SquareSum,
  PowerSum,  ///< Of absolute values, raised to FoldChunk::power.
  AbsMax,
  AbsMin,
};

/// `rows` unbroken runs of `count` values, and the accumulator that each value goes into.
struct FoldChunk {
  /// With a stride of 0, a whole run goes into one accumulator.
  Grid accumulators;
  /// A double for each accumulator, laid out alike: a mean, or the rounding error of a sum.
  char* companions;
  const char* values;
  int64_t row_stride;
  int64_t count;
  int64_t rows;
  double power;
};

struct FoldLoop {
  void (*function)(const FoldChunk&);
  DType input;
  /// Sums and products are kept as float64 or int64.
  DType accumulator;
  Scalar identity;
  /// Whether it gathers rounding errors in the companions, which then belong in the result.
  bool compensated;
};

DECLARE_DISPATCH(FoldLoop(Fold, DType), choose_fold_stub);

}  // namespace pyinterp
