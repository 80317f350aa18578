// Checks and conversions that the neural-network operators share.
#pragma once

#include "kernels/builtin.h"
#include "kernels/copy.h"
#include "kernels/nn_loops.h"
#include "pyinterp/caller.h"

namespace pyinterp::nn {

/// The dtype that the loops compute in: float32 for the half types, and float64 for integers.
constexpr DType real_dtype(DType dtype) {
  return is_floating(dtype) && dtype != DType::Float64 ? DType::Float32 : DType::Float64;
}

void check_floating(const Tensor& tensor, const char* name = "the input");
/// Throws unless `other`, if present, is on the device of `input`.
void check_device(const Tensor& input, OptionalTensor other, const char* name);
/// The same, and it must have the dtype of `input` too.
void check_alike(const Tensor& input, OptionalTensor other, const char* name);
/// Whether every tensor that is present is a float32 one on the CPU, with no subclass.
bool all_plain_float32(std::initializer_list<OptionalTensor> tensors);
/// Whether `from` expands to `to`.
bool expands_to(IntSpan from, IntSpan to);
/// Throws unless `out` has the shape, dtype and device of `result`.
void check_out(const Tensor& out, const Tensor& result);

/// A contiguous tensor of `dtype`, or an undefined one if there is none.
inline Tensor contiguous_or_none(OptionalTensor tensor, DType dtype) {
  return tensor ? contiguous(*tensor, dtype) : Tensor();
}
/// The address of the element at `offset`, or null for an undefined or Meta tensor.
inline const void* address(const Tensor& tensor, int64_t offset = 0) {
  if (!tensor.defined() || tensor.is_meta()) return nullptr;
  return tensor.data<char>() + offset * item_size(tensor.dtype());
}
/// The same, for a tensor that the kernel itself has just made.
inline void* output_address(const Tensor& tensor, int64_t offset = 0) {
  return const_cast<void*>(address(tensor, offset));
}

/// Views that do not go through the dispatcher. `viewed` is for contiguous tensors.
Tensor viewed(const Tensor& tensor, IntSpan shape);
Tensor moved_dim(const Tensor& tensor, int64_t from, int64_t to);

/// The product of sizes. It saturates, so it can measure work for ReleaseGil.
int64_t product(IntSpan sizes);
inline int64_t product(std::initializer_list<int64_t> sizes) {
  return product(IntSpan(sizes.begin(), sizes.size()));
}

}  // namespace pyinterp::nn
