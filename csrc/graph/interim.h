// The fused products as the graph calls them, until kernels/ops/fused.h takes a precision.
#pragma once

#include "kernels/ops/fused.h"

namespace pyinterp::graph::nn {
using namespace pyinterp::nn;

enum class Precision : uint8_t { Full };
inline Precision precision_of_variant(uint8_t variant) { return Precision{variant}; }
struct LinearCall {
  Tensor input;
  Tensor bias;
  Epilogue epilogue;
};
inline bool fits_linear(const LinearCall& call, const Tensor&, WeightOrder) {
  return call.input.dim() > 0 && call.input.numel() > 0;
}
inline Tensor fused_linear(const Tensor& input, const Tensor& weight, WeightOrder order,
                           OptionalTensor bias, const Epilogue& epilogue, Precision precision) {
  if (precision != Precision::Full) return {};
  return pyinterp::nn::fused_linear(input, weight, order, bias, epilogue);
}
inline Tensor fused_convolution(const Tensor& input, const Tensor& weight, OptionalTensor bias,
                                IntSpan stride, IntSpan padding, IntSpan dilation, int64_t groups,
                                const BatchNorm& norm, const Epilogue& epilogue, bool channels_last,
                                Precision precision) {
  if (precision != Precision::Full) return {};
  return pyinterp::nn::fused_convolution(input, weight, bias, stride, padding, dilation, groups,
                                         norm, epilogue, channels_last);
}

}  // namespace pyinterp::graph::nn
