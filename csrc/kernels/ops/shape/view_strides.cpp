#include "kernels/ops/shape/view_strides.h"

namespace pyinterp {

Dims infer_shape(IntSpan shape, int64_t numel) {
  Dims result(shape);
  int64_t* unknown = nullptr;
  for (int64_t& size : result) {
    if (size != -1) continue;
    PYINTERP_CHECK(!unknown, "only one dimension can be inferred, but the shape is ", shape);
    unknown = &size;
    size = 1;
  }
  const int64_t known = checked_numel(result);
  PYINTERP_CHECK(!unknown || known != 0 || numel != 0, "the -1 in shape ", shape,
                 " is ambiguous for a tensor with 0 elements");
  PYINTERP_CHECK(unknown ? known != 0 && numel % known == 0 : known == numel, "shape ", shape,
                 " is invalid for a tensor with ", numel, " elements");
  if (unknown) *unknown = numel / known;
  return result;
}

std::optional<Dims> view_strides(const Tensor& self, IntSpan shape) {
  if (self.dim() == 0) return Dims(shape.size(), 1);
  if (self.numel() == 0) {
    return same_shape(self.shape(), shape) ? Dims(self.strides()) : contiguous_strides(shape);
  }
  // The old dimensions fall into runs that are evenly spaced in memory. From the innermost out,
  // whole new dimensions must cover each run exactly.
  const IntSpan sizes = self.shape(), strides = self.strides();
  Dims result(shape.size());
  size_t remaining = shape.size();
  for (size_t d = sizes.size(); d > 0;) {
    const int64_t step = strides[--d];
    int64_t run = sizes[d];
    while (d > 0 && (sizes[d - 1] == 1 || strides[d - 1] == __int128_t{run} * step)) {
      run *= sizes[--d];
    }
    int64_t covered = 1;
    while (remaining > 0 && (covered < run || shape[remaining - 1] == 1)) {
      --remaining;
      if (__builtin_mul_overflow(covered, step, &result[remaining])) return std::nullopt;
      covered *= shape[remaining];
    }
    if (covered != run) return std::nullopt;
  }
  return result;
}

}  // namespace pyinterp
