#include "kernels/iterator/layout.h"

#include <algorithm>

namespace pyinterp {
namespace {

/// Positive if dimension `a` is slower than `b`, negative if faster, and 0 if no operand says.
int compare_dimensions(IntSpan shape, std::span<const Dims> operands, int64_t a, int64_t b) {
  for (const Dims& strides : operands) {
    if (strides[a] == 0 || strides[b] == 0) continue;
    if (strides[a] != strides[b]) return strides[a] > strides[b] ? 1 : -1;
    if (shape[a] > shape[b]) return 1;
  }
  return 0;
}

}  // namespace

bool is_dense(const Tensor& tensor) {
  if (tensor.is_contiguous()) return true;
  const IntSpan shape = tensor.shape(), strides = tensor.strides();
  for (int64_t filled = 1; filled < tensor.numel();) {
    size_t next = 0;
    while (next < shape.size() && (shape[next] == 1 || strides[next] != filled)) ++next;
    if (next == shape.size()) return false;
    filled *= shape[next];
  }
  return true;
}

int64_t extent(const Tensor& tensor) {
  if (tensor.numel() == 0) return 0;
  int64_t last = 0;
  for (int64_t d = 0; d < tensor.dim(); ++d) last += (tensor.shape()[d] - 1) * tensor.strides()[d];
  return last + 1;
}

bool is_same_view(const Tensor& a, const Tensor& b) {
  return &a.storage() == &b.storage() && a.storage_offset() == b.storage_offset() &&
         a.dtype() == b.dtype() && same_shape(a.shape(), b.shape()) &&
         same_shape(a.strides(), b.strides());
}

Dims dimension_order(IntSpan shape, std::span<const Dims> strides) {
  const auto rank = static_cast<int64_t>(shape.size());
  Dims order(shape.size());
  for (int64_t i = 0; i < rank; ++i) order[i] = rank - 1 - i;
  // An insertion sort that looks past ties, since the comparison is no strict weak order.
  for (int64_t i = 1; i < rank; ++i) {
    for (int64_t moving = i, other = i - 1; other >= 0; --other) {
      const int sign = compare_dimensions(shape, strides, order[other], order[moving]);
      if (sign < 0) break;
      if (sign > 0) std::swap(order[other], order[std::exchange(moving, other)]);
    }
  }
  return order;
}

Dims dense_strides(IntSpan shape, IntSpan order) {
  Dims strides(shape.size());
  int64_t step = 1;
  for (int64_t d : order) {
    strides[d] = step;
    PYINTERP_CHECK(!__builtin_mul_overflow(step, std::max<int64_t>(shape[d], 1), &step), "shape ",
                   shape, " is too large");
  }
  return strides;
}

Dims preserved_strides(const Tensor& tensor) {
  const Dims strides = tensor.strides();
  if (is_dense(tensor)) return strides;
  return dense_strides(tensor.shape(), dimension_order(tensor.shape(), {&strides, 1}));
}

void check_no_internal_overlap(const Tensor& out) {
  if (out.is_contiguous()) return;
  for (int64_t d = 0; d < out.dim(); ++d) {
    PYINTERP_CHECK(out.strides()[d] != 0 || out.shape()[d] < 2,
                   "more than one element of the written-to tensor refers to a single memory ",
                   "location (as after expand); clone() it first");
  }
}

bool check_no_partial_overlap(const Tensor& out, const Tensor& input) {
  if (out.is_same(input) || out.is_meta() || out.device() != input.device()) return true;
  // Addresses, not storages: two imports of one array overlap too.
  const auto range = [](const Tensor& tensor) {
    const auto first = reinterpret_cast<uintptr_t>(tensor.data());
    return std::pair(first, first + extent(tensor) * item_size(tensor.dtype()));
  };
  const auto written = range(out), read = range(input);
  if (std::max(written.first, read.first) >= std::min(written.second, read.second)) return true;
  if (!is_dense(out) || !is_dense(input)) {
    return written == read && same_shape(out.shape(), input.shape()) &&
           same_shape(out.strides(), input.strides());
  }
  const bool in_step = written == read && out.numel() == input.numel() &&
                       ((out.is_contiguous() && input.is_contiguous()) ||
                        same_shape(out.strides(), input.strides()));
  PYINTERP_CHECK(in_step, "some elements of the input tensor and the written-to tensor refer to ",
                 "a single memory location; clone() the input first");
  return true;
}

}  // namespace pyinterp
