// Making selections, and the checks that indexing operators share.
#include "kernels/ops/indexing/selection.h"

#include <algorithm>

#include "kernels/copy.h"
#include "kernels/iterator/chunks.h"
#include "kernels/ops/indexing/loops.h"
#include "kernels/ops/shape/geometry.h"
#include "pyinterp/caller.h"

namespace pyinterp {
namespace {

void write_offsets(const Tensor& offsets, const Tensor& index, int64_t size, int64_t stride,
                   int64_t dim, IndexRule rule, bool adds) {
  if (offsets.is_meta()) return;
  const IndexScale scale{rule.counts_from_end ? -size : 0, size, static_cast<uint64_t>(stride),
                         adds};
  const Tensor flat = contiguous(index);
  const ReleaseGil unlocked(flat.numel());
  constexpr int64_t kChunk = 512;
  int64_t copied[kChunk];  // What is checked must be what is used, whatever other threads write.
  for (int64_t done = 0; done < flat.numel(); done += kChunk) {
    const int64_t count = std::min(kChunk, flat.numel() - done);
    convert_elements_stub(Device::CPU, copied, DType::Int64,
                          flat.data<char>() + done * item_size(flat.dtype()), flat.dtype(), count);
    if (scale_indices_stub(Device::CPU, offsets.mutable_data<uint64_t>() + done, copied, count,
                           scale))
      continue;
    const auto invalid = [&](int64_t at) { return at < scale.lowest || at >= size; };
    fail(rule.error, "index ", *std::find_if(copied, copied + count, invalid),
         " is out of bounds for dimension ", dim, " with size ", size);
  }
}

}  // namespace

Tensor zero_offsets(const Tensor& base, IntSpan shape) {
  Tensor offsets = Tensor::empty(shape, DType::Int64, base.device());
  if (!offsets.is_meta()) std::fill_n(offsets.mutable_data<int64_t>(), offsets.numel(), 0);
  return offsets;
}

void add_offsets(const Tensor& offsets, const Tensor& index, int64_t size, int64_t stride,
                 int64_t dim, IndexRule rule) {
  if (offsets.is_meta()) return;
  write_offsets(offsets, broadcast_view(index, offsets.shape()), size, stride, dim, rule, true);
}

Tensor offsets_of(const Tensor& base, const Tensor& index, int64_t size, int64_t stride,
                  int64_t dim, IndexRule rule) {
  Tensor offsets = Tensor::empty(index.shape(), DType::Int64, base.device());
  write_offsets(offsets, index, size, stride, dim, rule, false);
  return offsets;
}

Selection select_slices(const Tensor& self, int64_t dim, const Tensor& index, IndexRule rule) {
  check_index(self, index);
  PYINTERP_CHECK_AS(Index, index.dim() <= 1, "the index must be a vector, got shape ",
                    index.shape());
  if (self.dim() == 0)
    return {self, {index.numel()}, {0}, offsets_of(self, index, 1, 0, dim, rule), {1}};
  const Tensor offsets = offsets_of(self, index, self.size(dim), self.stride(dim), dim, rule);
  Selection slices{self, self.shape(), self.strides(), offsets, Dims(self.dim())};
  slices.shape[dim] = index.numel();
  slices.strides[dim] = 0;
  slices.offset_strides[dim] = 1;
  return slices;
}

Selection select_along(const Tensor& self, int64_t dim, const Tensor& index) {
  Selection elements{self, index.shape(), Dims(index.dim()), {}, contiguous_strides(index.shape())};
  if (index.numel() == 0) {
    elements.offsets = zero_offsets(self, index.shape());
    return elements;
  }
  check_index(self, index);
  const int64_t rank = std::max<int64_t>(self.dim(), 1);
  PYINTERP_CHECK(std::max<int64_t>(index.dim(), 1) == rank, "the index, of shape ", index.shape(),
                 ", must have as many dimensions as shape ", self.shape());
  for (int64_t d = 0; d < rank; ++d) {
    if (d == dim) continue;
    PYINTERP_CHECK(index.size(d) <= self.size(d), "the index, of shape ", index.shape(),
                   ", is larger than shape ", self.shape(), " in dimension ", d);
    elements.strides[d] = self.stride(d);
  }
  elements.offsets =
      offsets_of(self, index, size_or_one(self, dim), self.dim() ? self.stride(dim) : 0, dim,
                 {.error = ErrorKind::Runtime});
  return elements;
}

Tensor broadcast_view(const Tensor& tensor, IntSpan shape) {
  if (same_shape(tensor.shape(), shape)) return tensor;
  const int64_t added = std::ssize(shape) - tensor.dim();
  Dims strides(shape.size());
  for (int64_t d = 0; d < tensor.dim(); ++d) {
    PYINTERP_CHECK(added >= 0 && (tensor.size(d) == 1 || tensor.size(d) == shape[d + added]),
                   "cannot broadcast ", tensor.shape(), " to ", shape);
    if (tensor.size(d) != 1) strides[d + added] = tensor.stride(d);
  }
  return tensor.as_strided(shape, strides, tensor.storage_offset());
}

void check_device(const Tensor& self, const Tensor& other, const char* name) {
  PYINTERP_CHECK(
      other.device() == self.device() || (self.is_meta() && other.device() == Device::CPU),
      "expected ", name, " on the device ", self.device(), ", got ", other.device());
}

void check_alike(const Tensor& self, const Tensor& other, const char* name) {
  check_device(self, other, name);
  PYINTERP_CHECK(other.dtype() == self.dtype(), "expected ", name, " of dtype ", self.dtype(),
                 ", got ", other.dtype());
}

void check_index(const Tensor& self, const Tensor& index) {
  check_device(self, index, "the index");
  PYINTERP_CHECK(index.dtype() == DType::Int64 || index.dtype() == DType::Int32,
                 "expected an index of dtype int64 or int32, got ", index.dtype());
}

Tensor scalar_like(const Tensor& self, Scalar value) {
  Tensor scalar = Tensor::empty({}, self.dtype());
  fill(scalar, value);
  return scalar;
}

Tensor fresh_copy(const Tensor& self, DType dtype) {
  Tensor copy = Tensor::empty(self.shape(), dtype, self.device());
  copy_into(copy, self);
  return copy;
}

}  // namespace pyinterp
