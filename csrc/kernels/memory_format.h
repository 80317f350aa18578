// ATen's memory formats, as strides.
#pragma once

#include "pyinterp/tensor.h"

namespace pyinterp {

/// The strides of a new tensor. Throws for Preserve, and for channels last at the wrong rank.
Dims format_strides(IntSpan shape, MemoryFormat format);
/// As Tensor.is_contiguous(memory_format=format) answers.
bool is_contiguous(const Tensor& tensor, MemoryFormat format);
/// Channels last if the strides are in that order, even with gaps, and otherwise Contiguous.
MemoryFormat suggested_format(const Tensor& tensor);

}  // namespace pyinterp
