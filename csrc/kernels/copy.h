// Copies, casts and fills for kernels to use. None goes through the dispatcher. All work on every
// device, and touch no data on Meta.
#pragma once

#include "pyinterp/tensor.h"

namespace pyinterp {

/// Broadcasts `src` to the shape of `dst`, and converts it to its dtype and device. Throws if `dst`
/// is frozen, or overlaps itself or part of `src`.
void copy_into(const Tensor& dst, const Tensor& src);
/// Throws if the tensor's dtype cannot hold `value`.
void fill(const Tensor& tensor, Scalar value);

/// These two return `tensor` itself when it is already as asked. A cast keeps the memory format.
Tensor contiguous(const Tensor& tensor);
Tensor cast(const Tensor& tensor, DType dtype);
/// Both at once, in one pass.
Tensor contiguous(const Tensor& tensor, DType dtype);

}  // namespace pyinterp
