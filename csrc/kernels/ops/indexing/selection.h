// The one engine under every operator that reads or writes elements chosen by indices.
#pragma once

#include "pyinterp/boxing.h"

namespace pyinterp {

/// How a written value meets the one that is there.
enum class Combine : uint8_t { Assign, Sum, Product, Max, Min };

/// Elements of `base`, arranged in `shape`. The one at position p lies
/// `p . strides + offsets[p . offset_strides]` elements after the first of `base`.
///
/// `offsets` is private memory, checked as it is made. So a bad index is refused before anything is
/// written, and another thread that changes the indices cannot send a kernel out of bounds.
struct Selection {
  Tensor base;
  Dims shape;
  Dims strides;
  Tensor offsets;
  Dims offset_strides;

  /// A new tensor of the elements, by default a contiguous one.
  Tensor read() const;
  Tensor read(IntSpan result_strides) const;
  /// `out` has this shape and the dtype of `base`, and is the kernel's own.
  void read_into(const Tensor& out) const;
  /// Writes in row-major order, so the last of repeated indices wins. `values` broadcasts.
  void write(const Tensor& values, Combine combine = Combine::Assign) const;
};

/// PyTorch's operators differ in what they make of an index.
struct IndexRule {
  bool counts_from_end = false;
  ErrorKind error = ErrorKind::Index;
};

/// Zeros to which add_offsets adds, on the device of `base`.
Tensor zero_offsets(const Tensor& base, IntSpan shape);
/// Checks each of `index`, which broadcasts, against `size`, and adds it times `stride`.
void add_offsets(const Tensor& offsets, const Tensor& index, int64_t size, int64_t stride,
                 int64_t dim, IndexRule rule);
/// The same in one step, for the offsets of a single index.
Tensor offsets_of(const Tensor& base, const Tensor& index, int64_t size, int64_t stride,
                  int64_t dim, IndexRule rule);

/// The slices of `self` along `dim` that a 0-d or 1-d `index` names, as for index_select.
Selection select_slices(const Tensor& self, int64_t dim, const Tensor& index, IndexRule rule = {});
/// For each element of `index`, the one of `self` at its position but for `dim`, as for gather.
Selection select_along(const Tensor& self, int64_t dim, const Tensor& index);

/// A view of `tensor` broadcast to `shape`. Throws if there is none.
Tensor broadcast_view(const Tensor& tensor, IntSpan shape);
/// Throws unless `other` is on the device of `self`. Meta also accepts CPU tensors.
void check_device(const Tensor& self, const Tensor& other, const char* name);
/// Checks the device, and that `other` has the dtype of `self`.
void check_alike(const Tensor& self, const Tensor& other, const char* name);
/// Checks the device, and that `index` is int64 or int32.
void check_index(const Tensor& self, const Tensor& index);
/// A 0-d tensor with the dtype of `self`. Throws if that cannot hold `value`.
Tensor scalar_like(const Tensor& self, Scalar value);
/// A contiguous copy, in which an operator's functional form runs its in-place one.
Tensor fresh_copy(const Tensor& self, DType dtype);
inline Tensor fresh_copy(const Tensor& self) { return fresh_copy(self, self.dtype()); }

}  // namespace pyinterp
