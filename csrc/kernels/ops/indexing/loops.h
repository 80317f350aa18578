// The inner loops of indexing and sorting, which kernels/loops/ builds for each instruction set.
#pragma once

#include "kernels/ops/indexing/selection.h"
#include "pyinterp/dispatch_stub.h"

namespace pyinterp {

/// One dimension of a walk over a selection and another tensor of its shape. Steps are in elements.
struct SelectionAxis {
  int64_t count = 1;
  int64_t base = 0, offsets = 0, other = 0;
};
using SelectionLoop = void (*)(char* base, const int64_t* offsets, char* other, SelectionAxis axis);
/// The loop that combines `other` into the selection, for any way but Assign.
DECLARE_DISPATCH(SelectionLoop(DType, Combine), choose_accumulation_stub);

/// How indices become offsets. Those from `lowest` to `size` are valid.
struct IndexScale {
  int64_t lowest, size;
  uint64_t stride;  ///< Unsigned, because nothing bounds the strides of an empty tensor.
  bool adds;        ///< To what `offsets` holds already.
};
/// Returns whether all the indices were valid.
DECLARE_DISPATCH(bool(uint64_t* offsets, const int64_t* indices, int64_t count, IndexScale),
                 scale_indices_stub);

inline constexpr int64_t kNaNKey = INT64_MAX;
/// See keys_of. The dtype is Float32 or Float64.
DECLARE_DISPATCH(void(int64_t* keys, const void* values, DType, int64_t count), float_keys_stub);

}  // namespace pyinterp
