// The ways to compute a convolution. Its arguments have been checked, and none is empty.
#pragma once

#include "kernels/ops/conv/window.h"

namespace pyinterp::nn {

/// `out = activation(convolution(input, weight) * scale + bias + residual)`. The images are
/// contiguous (batch, ..., channels). All but the weight have the dtype to compute in.
struct Convolution {
  Window window;
  int64_t groups;
  Tensor input, weight, out;
  Tensor scale = {}, bias = {}, residual = {};
  Activation activation = Activation::None;
};

void convolve(const Convolution& conv);
/// The window slides over the output here, and only the bias follows the sum.
void convolve_transposed(const Convolution& conv);

}  // namespace pyinterp::nn
