// The inner loops of what a decoder spells out in many nodes. Their tensors are float32 or
// bfloat16, and strides are in elements. With bfloat16 they round wherever the nodes would.
#pragma once

#include "kernels/nn_loops.h"

namespace pyinterp::nn {

/// `y = weight * (x / sqrt(mean(x * x) + eps))` on contiguous rows. `x` is float32, and `y` and the
/// weight have `dtype`. The weight may be null.
struct RmsNorm {
  DType dtype;
  int64_t rows, columns;
  float eps;
  const float* x;
  const void* weight;
  void* y;
};
DECLARE_DISPATCH(void(const RmsNorm&), rms_norm_stub);

/// `y = x * cos + cat(-x[half:], x[:half]) * sin` on rows of `2 * half` adjacent elements.
struct Rotary {
  DType dtype;
  int64_t rows, half;
  const void *x, *cos, *sin;
  void* y;
  int64_t x_stride, cos_stride, sin_stride, y_stride;
};
DECLARE_DISPATCH(void(const Rotary&), rotary_stub);

}  // namespace pyinterp::nn
