// Arithmetic on sizes, strides and dimensions that come from the user.
#pragma once

#include "kernels/aten.h"

namespace pyinterp {

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum;
  PYINTERP_CHECK(!__builtin_add_overflow(a, b, &sum), "size ", a, " + ", b, " overflows");
  return sum;
}

inline int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product;
  PYINTERP_CHECK(!__builtin_mul_overflow(a, b, &product), "size ", a, " * ", b, " overflows");
  return product;
}

/// The size of a wrapped dimension. A 0-d tensor counts as one of shape (1,).
inline int64_t size_or_one(const Tensor& self, int64_t dim) {
  return self.dim() == 0 ? 1 : self.shape()[dim];
}

/// One bit for each of `dims`. Throws if one is out of range or repeated.
inline uint64_t dim_bits(IntSpan dims, int64_t rank) {
  uint64_t bits = 0;
  for (int64_t dim : dims) {
    const uint64_t bit = uint64_t{1} << wrap_dim(dim, rank);
    PYINTERP_CHECK(!(bits & bit), "dimension ", dim, " appears more than once in ", dims);
    bits |= bit;
  }
  return bits;
}

/// A view's layout while it is being worked out.
struct Geometry {
  explicit Geometry(const Tensor& self)
      : shape(self.shape()), strides(self.strides()), offset(self.storage_offset()) {}

  void erase(size_t dim) {
    shape.erase_at(dim);
    strides.erase_at(dim);
  }
  /// Moves the first element `count` places along `dim`.
  void advance(size_t dim, int64_t count) {
    offset = checked_add(offset, checked_mul(count, strides[dim]));
  }
  /// Views `self` so. As in PyTorch, that is a call of as_strided, for a caller who can tell.
  Tensor apply(const Tensor& self) const {
    if (self.device() == Device::CPU && !self.subclass() && aten::as_strided.unobserved()) {
      return self.as_strided(shape, strides, offset);
    }
    return aten::as_strided(self, shape, strides, offset);
  }

  Dims shape;
  Dims strides;
  int64_t offset;
};

}  // namespace pyinterp
