// Products with a weight that PyTorch has quantised, for the fused paths of a graph. Like those of
// fused.h, each gives an undefined tensor unless its operands suit it.
#pragma once

#include "kernels/matmul_loops.h"
#include "kernels/ops/fused.h"

namespace pyinterp::nn {

/// A weight of int8, and what is known of the float32 input that it multiplies.
struct Int8Weight {
  Tensor values;
  /// Contiguous float32, one for each output channel. Undefined for all 1.
  Tensor scales = {};
  /// With it, the product is one of integers.
  std::optional<Grid> input_grid = std::nullopt;
};

Tensor int8_linear(const Tensor& input, const Int8Weight& weight, WeightOrder order,
                   OptionalTensor bias);

/// A batched convolution that is neither transposed nor depthwise. The result has the layout that
/// `convolution` would give it.
Tensor int8_convolution(const Tensor& input, const Int8Weight& weight, OptionalTensor bias,
                        IntSpan stride, IntSpan padding, IntSpan dilation, int64_t groups);

}  // namespace pyinterp::nn
