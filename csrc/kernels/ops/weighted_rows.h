// The inner loop of weighted sums of rows, for resizing and embedding_bag.
#pragma once

#include "pyinterp/dispatch_stub.h"
#include "pyinterp/dtype.h"

namespace pyinterp::nn {

/// Sets `to` to `from * weight`, or adds that to it. The dtype is Float32 or Float64.
DECLARE_DISPATCH(void(DType, void* to, const void* from, double weight, int64_t count, bool adds),
                 weighted_row_stub);

}  // namespace pyinterp::nn
