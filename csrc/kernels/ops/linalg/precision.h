// The precisions that an interpreter can choose for its matmuls, convolutions and embeddings.
#pragma once

#include "pyinterp/operator.h"

namespace pyinterp::nn {

/// The numbers are the variants of the overrides that `recipes.precision` registers, so a fused
/// path learns the precision from Op::observation.
enum class Precision : uint8_t { Full = 0, Int8 = 1, BFloat16 = 2, Int4 = 3 };
inline constexpr const char* kPrecisionNames[] = {"float32", "int8", "bf16", "int4"};

constexpr bool is_integer(Precision precision) {
  return precision == Precision::Int8 || precision == Precision::Int4;
}

constexpr Precision precision_of_variant(uint8_t variant) {
  return static_cast<Precision>(variant);
}

/// Adds a kernel for `op` to those that `recipes.precision` registers for this precision.
void offer_precision(Precision precision, std::string_view op, std::shared_ptr<const Kernel> kernel,
                     std::string_view file = __builtin_FILE(), int line = __builtin_LINE());

}  // namespace pyinterp::nn
