// The ways to compute a convolution. Its arguments have been checked, and none is empty.
#pragma once

#include "kernels/ops/conv/window.h"
#include "kernels/ops/linalg/multiplier.h"

namespace pyinterp::nn {

/// `out = activation(norm(convolution(input, weight) + bias) + residual)`. The images are
/// contiguous (batch, ..., channels). All but the weight have the dtype to compute in.
struct Convolution {
  Window window;
  int64_t groups;
  Tensor input, weight, out;
  Tensor bias = {}, residual = {};
  /// `(x - mean) * scale + shift`, with one of each for a channel. It is skipped without a mean.
  struct {
    Tensor mean, scale, shift;
  } norm = {};
  Activation activation = Activation::None;
  Precision precision = Precision::Full;
  /// For an int8 weight: a scale for each output channel, and the grid that the input lies on.
  Tensor weight_scales = {};
  std::optional<Grid> input_grid = std::nullopt;
};

void convolve(const Convolution& conv);
/// The window slides over the output here, and only the bias follows the sum.
void convolve_transposed(const Convolution& conv);

}  // namespace pyinterp::nn
