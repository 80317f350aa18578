// Sorting and searching work on keys, so that each algorithm exists once for all dtypes.
#pragma once

#include "kernels/ops/indexing/loops.h"

namespace pyinterp {

/// A new contiguous int64 tensor that sorts as `self` does. NaN is kNaNKey, and -0 equals 0.
Tensor keys_of(const Tensor& self);

/// For each row of `size` keys, writes the first `kept` of the positions that sort it, stably.
void rank_keys(int64_t* ranks, const Tensor& keys, int64_t size, int64_t kept, bool descending);

}  // namespace pyinterp
