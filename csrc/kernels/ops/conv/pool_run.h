// The inner loop of pooling an image a plane at a time, with a lane for each output.
#pragma once

#include "kernels/nn_loops.h"

namespace pyinterp::nn {

/// Folds one pixel into each of `count` outputs, as WindowReduction would, and with the same bits.
struct PoolRun {
  DType dtype;
  WindowReduction::Kind kind;
  const void* plane;
  int64_t pixel, stride, count;
  void* out;
  int64_t* indices;  ///< For Max, if wanted. They are negative until an output's first pixel.
};
DECLARE_DISPATCH(void(const PoolRun&), pool_run_stub);

}  // namespace pyinterp::nn
