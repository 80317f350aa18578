// The inner loop of cdist and pdist.
#pragma once

#include "pyinterp/dispatch_stub.h"

namespace pyinterp::nn {

/// From each row of `a` to each of `b`, into (rows, columns). All three are contiguous.
struct Distances {
  double p;
  const void *a, *b;
  int64_t rows, columns, width;
  void* out;
};
/// For float32, and p of 1 or 2.
DECLARE_DISPATCH(void(const Distances&), distances_stub);

}  // namespace pyinterp::nn
