// Sorting and searching work on keys, so that each algorithm exists once for all dtypes.
#pragma once

#include <cstring>

#include "kernels/ops/indexing/selection.h"

namespace pyinterp {

inline constexpr int64_t kNaNKey = INT64_MAX;

/// A new contiguous int64 tensor that sorts as `self` does. NaN is largest, and -0 equals 0.
inline Tensor keys_of(const Tensor& self) {
  if (!is_floating(self.dtype())) return fresh_copy(self, DType::Int64);
  const Tensor reals = fresh_copy(self, DType::Float64);
  char* data = reals.mutable_data<char>();
  for (int64_t i = 0, n = reals.numel(); i < n; ++i) {
    int64_t bits;
    std::memcpy(&bits, data + 8 * i, 8);
    const int64_t magnitude = bits & INT64_MAX;
    bits = magnitude > 0x7ff0000000000000 ? kNaNKey : bits < 0 ? -magnitude : magnitude;
    std::memcpy(data + 8 * i, &bits, 8);
  }
  return reals.as_strided(reals.shape(), reals.strides(), 0, DType::Int64);
}

}  // namespace pyinterp
