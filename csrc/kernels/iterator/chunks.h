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

/// One operand's part of a block, from element `at` of `row` on.
inline Grid grid_at(const TensorIterator::Block& block, int operand, int64_t row, int64_t at) {
  const int64_t stride = block.strides[operand], row_stride = block.row_strides[operand];
  return {block.data[operand] + row * row_stride + at * stride, stride, row_stride};
}

/// Copies `rows` x `count` elements of `size` bytes each.
DECLARE_DISPATCH(void(const Grid& to, const Grid& from, int64_t size, int64_t count, int64_t rows),
                 move_elements_stub);
/// Converts an unbroken array to another dtype.
DECLARE_DISPATCH(void(void* to, DType to_dtype, const void* from, DType from_dtype, int64_t count),
                 convert_elements_stub);

/// Stands between one operand's memory and a loop. A chunk is `rows` x `count` elements.
class OperandBuffer {
 public:
  static constexpr int64_t kBytes = 4096;
  /// Rows shorter than this are best taken several at a time, to spread the cost of a call.
  static constexpr int64_t kShortRow = 32;

  /// Values pass through these dtypes: an input's in this order, the output's in reverse.
  void set_dtypes(DType stored, DType rounded, DType computed) {
    stored_ = stored, rounded_ = rounded, computed_ = computed;
  }
  bool converts() const { return stored_ != rounded_ || rounded_ != computed_; }
  /// The most elements that a chunk may have.
  int64_t capacity() const;

  /// The chunk as an unbroken array of the computed dtype: in place if it is one already.
  char* load(const Grid& chunk, int64_t count, int64_t rows);
  /// An array that repeats one element. From here on it counts as of the computed dtype.
  char* repeat(char* element, int64_t count);
  /// Where the loop should write a chunk of results, which `store` then puts in their place.
  char* target(const Grid& chunk, int64_t count, int64_t rows);
  void store(const Grid& chunk, int64_t count, int64_t rows);

 private:
  bool unbroken(const Grid& chunk, int64_t count, int64_t rows) const;
  /// The buffer that `values` is not in.
  char* spare(const char* values) { return buffers_[values == buffers_[0]]; }
  char* convert(char* values, DType from, DType to, int64_t count, char* result = nullptr);

  DType stored_, rounded_, computed_;
  alignas(64) char buffers_[2][kBytes];
};

struct ArrayLoop {
  /// `data` has an array for each operand. The output's may be one of the inputs'.
  void (*function)(char* const* data, int64_t count, const void* context);
  const void* context;
  DType dtypes[TensorIterator::kMaxOperands];
  /// ATen rounds inputs to the common dtype before it widens them again, except that a few
  /// operators take a last input of one element as it is.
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
