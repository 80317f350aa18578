// Questions about where a tensor's elements lie in memory.
#pragma once

#include "pyinterp/tensor.h"

namespace pyinterp {

/// Whether the elements fill one range of memory, in any order, without gaps or repeats.
bool is_dense(const Tensor& tensor);
/// The number of elements from the first to the last, gaps included.
int64_t extent(const Tensor& tensor);
/// Whether the two show the same elements at the same indices.
bool is_same_view(const Tensor& a, const Tensor& b);

/// The dimensions, fastest first, in the order that ATen reads from these strides. Earlier
/// operands decide first, and a stride of 0 decides nothing.
Dims dimension_order(IntSpan shape, std::span<const Dims> strides);
/// The strides of a dense tensor whose dimensions are in this order.
Dims dense_strides(IntSpan shape, IntSpan order);
/// The strides of a copy that keeps the tensor's order of dimensions, as preserve_format asks.
Dims preserved_strides(const Tensor& tensor);

/// Throws if elements of `out` share an address, as after expand().
void check_no_internal_overlap(const Tensor& out);
/// Throws if writing an element of `out` would change a different element of `input`. For tensors
/// with gaps, which ATen accepts, it gives false if that may be so: read a copy of `input` then.
bool check_no_partial_overlap(const Tensor& out, const Tensor& input);

}  // namespace pyinterp
