// Several operators in one pass, for a caller that observes none of them (see Op::unobserved).
//
// Each function takes plain CPU tensors whose shapes fit exactly: all float32, or for a linear one
// all bfloat16. For anything else it returns an undefined tensor and does nothing: the caller then
// runs the operators one by one, which handle the case or report it. None writes to an argument.
#pragma once

#include "kernels/nn_loops.h"
#include "kernels/ops/linalg/precision.h"
#include "pyinterp/boxing.h"

namespace pyinterp::nn {

/// What follows a product: `activation(result + residual) * gate`. The residual and the gate have
/// the result's shape.
struct Epilogue {
  OptionalTensor residual = std::nullopt;
  Activation activation = Activation::None;
  OptionalTensor gate = std::nullopt;
};

/// `linear(input, weight, bias)` for a weight of (n, k), or `addmm(bias, input, weight)` for one of
/// (k, n). The input is (..., k) and the bias (n). The result is contiguous.
enum class WeightOrder : uint8_t { Linear, Addmm };
Tensor fused_linear(const Tensor& input, const Tensor& weight, WeightOrder order,
                    OptionalTensor bias, const Epilogue& epilogue,
                    Precision precision = Precision::Full);

/// One caller's part of a matmul with a weight. The bias may be undefined.
struct LinearCall {
  Tensor input;
  Tensor bias = {};
  Epilogue epilogue = {};
};
/// Whether fused_linear would take it.
bool fits_linear(const LinearCall& call, const Tensor& weight, WeightOrder order);
/// False if the next matmul with this frozen weight would first make its packed copy.
bool is_packed(const Tensor& weight, WeightOrder order, Precision precision);
/// One call's part of a stacked matmul. The caller finishes it, so that many can do so at once.
struct LinearPart {
  Tensor tensor;          ///< Its result, or else the owner of `sums`, which has others' too.
  float* sums = nullptr;  ///< Null if it is finished.
  int64_t columns = 0;
  /// What fused_linear gives for that call, to the bit.
  Tensor finish(const LinearCall& call) const;
};
/// Multiplies for all the calls, in one pass over the weight.
std::vector<LinearPart> stacked_linear(std::span<const LinearCall* const> calls,
                                       const Tensor& weight, WeightOrder order,
                                       Precision precision);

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
                         const BatchNorm& norm, const Epilogue& epilogue, bool channels_last,
                         Precision precision = Precision::Full);

}  // namespace pyinterp::nn
