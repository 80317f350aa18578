#include "kernels/ops/nn_common.h"

namespace pyinterp::nn {

void check_floating(const Tensor& tensor, const char* name) {
  PYINTERP_CHECK_AS(NotImplemented, is_floating(tensor.dtype()), name,
                    " must have a floating-point dtype, got ", tensor.dtype());
}

void check_device(const Tensor& input, OptionalTensor other, const char* name) {
  PYINTERP_CHECK(!other || other->device() == input.device(), "expected ", name, " on device ",
                 input.device(), ", got ", other->device());
}

void check_alike(const Tensor& input, OptionalTensor other, const char* name) {
  check_device(input, other, name);
  PYINTERP_CHECK(!other || other->dtype() == input.dtype(), "expected ", name, " to have dtype ",
                 input.dtype(), ", got ", other->dtype());
}

bool all_plain_float32(std::initializer_list<OptionalTensor> tensors) {
  for (const OptionalTensor t : tensors) {
    if (t && (t->dtype() != DType::Float32 || t->device() != Device::CPU || t->subclass())) {
      return false;
    }
  }
  return true;
}

bool expands_to(IntSpan from, IntSpan to) {
  if (from.size() > to.size()) return false;
  to = to.last(from.size());
  for (size_t i = 0; i < from.size(); ++i) {
    if (from[i] != 1 && from[i] != to[i]) return false;
  }
  return true;
}

void check_out(const Tensor& out, const Tensor& result) {
  check_alike(result, out, "out");
  PYINTERP_CHECK(same_shape(out.shape(), result.shape()), "out has shape ", out.shape(),
                 ", and the result has ", result.shape(), "; tensors are never resized");
}

Tensor viewed(const Tensor& tensor, IntSpan shape) {
  return tensor.as_strided(shape, contiguous_strides(shape), tensor.storage_offset());
}

Tensor moved_dim(const Tensor& tensor, int64_t from, int64_t to) {
  Dims shape = tensor.shape(), strides = tensor.strides();
  for (Dims* dims : {&shape, &strides}) {
    const int64_t value = (*dims)[from];
    dims->erase_at(from);
    dims->insert_at(to, value);
  }
  return tensor.as_strided(shape, strides, tensor.storage_offset());
}

int64_t product(IntSpan sizes) {
  int64_t total = 1;
  for (const int64_t size : sizes) {
    if (__builtin_mul_overflow(total, size, &total)) total = INT64_MAX;
  }
  return total;
}

}  // namespace pyinterp::nn
