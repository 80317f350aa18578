// The loops of affine quantisation, each on a run that has one scale and one zero point.
#pragma once

#include "kernels/nn_loops.h"

namespace pyinterp::nn {

struct IntegerRange {
  int64_t lowest, highest;
};

/// The least and the greatest of 0 and some elements. A NaN makes both NaN.
struct Extent {
  float least, greatest;
};

struct Quantize {
  float inverse_scale, zero_before, zero_after;
  IntegerRange range;
};
DECLARE_DISPATCH(void(const float* from, void* to, DType, int64_t count, const Quantize&),
                 quantize_stub);
DECLARE_DISPATCH(void(const void* from, DType, float* to, int64_t count, float scale, float zero),
                 dequantize_stub);
DECLARE_DISPATCH(Extent(const float* x, int64_t count), extent_stub);

}  // namespace pyinterp::nn
