// Runs an inner loop that knows only unbroken arrays of its own dtypes over any TensorIterator.
// Operands that are strided, broadcast or of another dtype pass through buffers that stay in the
// L1 cache, so an operator needs one loop per type that it computes in.
#pragma once

#include "pyinterp/caller.h"
#include "pyinterp/dispatch_stub.h"
#include "pyinterp/tensor_iterator.h"

namespace pyinterp {

/// Rows of elements in memory. The strides are in bytes.
struct Grid {
  char* data;
  int64_t stride;
  int64_t row_stride;
};

/// Copies `rows` x `count` elements of `size` bytes each.
DECLARE_DISPATCH(void(const Grid& to, const Grid& from, int64_t size, int64_t count, int64_t rows),
                 move_elements_stub);
/// Converts an unbroken array to another dtype.
DECLARE_DISPATCH(void(void* to, DType to_dtype, const void* from, DType from_dtype, int64_t count),
                 convert_elements_stub);

struct ArrayLoop {
  /// `data` has an array for each operand. The output's may be one of the inputs'.
  void (*function)(char* const* data, int64_t count, const void* context);
  const void* context;
  DType dtypes[TensorIterator::kMaxOperands];
  /// ATen rounds inputs to the common dtype before it widens them again, except that a few
  /// operators take a second input of one element as it is.
  bool exact_scalar = false;
};

void run_in_chunks(const TensorIterator& iter, const ArrayLoop& loop);

inline void run_loop(const TensorIterator& iter, const ArrayLoop& loop) {
  bool direct = iter.is_contiguous();
  for (int i = 0; i < iter.ntensors(); ++i) direct &= iter.dtype(i) == loop.dtypes[i];
  if (!direct || iter.common_dtype() != loop.dtypes[iter.ntensors() - 1])
    return run_in_chunks(iter, loop);
  char* data[TensorIterator::kMaxOperands];
  for (int i = 0; i < iter.ntensors(); ++i) data[i] = iter.data_ptr(i);
  const ReleaseGil unlocked(iter.numel());
  loop.function(data, iter.numel(), loop.context);
}

}  // namespace pyinterp
