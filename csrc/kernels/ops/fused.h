// Several operators in one pass, for a caller that observes none of them (see Op::unobserved).
//
// Each function takes plain float32 CPU tensors whose shapes fit exactly. For anything else it
// returns an undefined tensor and does nothing: the caller then runs the operators one by one,
// which handle the case or report it. None of them writes to an argument.
#pragma once

#include "kernels/nn_loops.h"
#include "pyinterp/boxing.h"

namespace pyinterp::nn {

/// What follows a product: `activation(result + residual)`. The residual has the result's shape.
struct Epilogue {
  OptionalTensor residual = std::nullopt;
  Activation activation = Activation::None;
};

/// `linear(input, weight, bias)` for a weight of (n, k), or `addmm(bias, input, weight)` for one of
/// (k, n). The input is (..., k) and the bias (n). The result is contiguous.
enum class WeightOrder : uint8_t { Linear, Addmm };
Tensor fused_linear(const Tensor& input, const Tensor& weight, WeightOrder order,
                    OptionalTensor bias, const Epilogue& epilogue);

/// Batch normalisation with running statistics. It is skipped if `mean` is absent.
struct BatchNorm {
  OptionalTensor weight = std::nullopt, bias = std::nullopt;
  OptionalTensor mean = std::nullopt, variance = std::nullopt;
  double eps = 1e-5;
};

/// A batched convolution that is not transposed, then `norm`, then `epilogue`. Convolutions and
/// pooling compute with channels last, so a chain of them is fastest if each leaves its result so.
/// Without `channels_last`, the result is contiguous.
Tensor fused_convolution(const Tensor& input, const Tensor& weight, OptionalTensor bias,
                         IntSpan stride, IntSpan padding, IntSpan dilation, int64_t groups,
                         const BatchNorm& norm, const Epilogue& epilogue, bool channels_last);

}  // namespace pyinterp::nn
