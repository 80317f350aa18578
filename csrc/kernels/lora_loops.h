// The inner loop of a LoRA adapter's update. All operands are contiguous.
#pragma once

#include "kernels/nn_loops.h"

namespace pyinterp::nn {

/// `y = (result + (x @ down.T * scales) @ up) * gain + shift`. A row's bits never depend on the
/// other rows. All but the two factors are float32.
struct LoraRows {
  DType dtype;  ///< Of the factors: float32, a half type, or int8.
  int64_t inputs, rank, outputs;
  const void* down;     ///< (rank, inputs)
  const void* up;       ///< (rank, outputs)
  const float* scales;  ///< One for each rank.
  const float* gain;    ///< One for each output, or null. So is the shift.
  const float* shift;
  int64_t rows = 0;
  const float *x = nullptr, *result = nullptr;
  float* y = nullptr;
};
DECLARE_DISPATCH(void(const LoraRows&), lora_stub);

/// Rounds a row to int8, and gives what one step of that is worth.
DECLARE_DISPATCH(float(const float* from, int64_t count, int8_t* to), quantize_factor_stub);

}  // namespace pyinterp::nn
