#include "pyinterp/dims.h"

#include <algorithm>

namespace pyinterp {

void Dims::grow(size_t count) {
  count = std::max<size_t>(count, 2 * size_t{capacity_});
  PYINTERP_CHECK_AS(Value, count <= UINT32_MAX, "too many dimensions");
  auto* larger = new int64_t[count];
  std::copy_n(data_, size_, larger);
  if (data_ != inline_) delete[] data_;
  data_ = larger;
  capacity_ = static_cast<uint32_t>(count);
}

void Dims::insert_at(size_t position, int64_t value) {
  push_back(value);
  std::rotate(begin() + position, end() - 1, end());
}

void Dims::erase_at(size_t position) {
  std::copy(begin() + position + 1, end(), begin() + position);
  pop_back();
}

int64_t checked_numel(IntSpan shape) {
  PYINTERP_CHECK(std::ssize(shape) <= kMaxDims, "a tensor is limited to ", kMaxDims,
                 " dimensions; got ", shape.size());
  // Sizes beside a zero are checked too, since strides are made from them.
  int64_t product = 1;
  bool empty = false;
  for (int64_t size : shape) {
    PYINTERP_CHECK(size >= 0, "shape ", shape, " has a negative size");
    empty |= size == 0;
    PYINTERP_CHECK(!__builtin_mul_overflow(product, std::max<int64_t>(size, 1), &product), "shape ",
                   shape, " is too large: its number of elements overflows");
  }
  return empty ? 0 : product;
}

Dims contiguous_strides(IntSpan shape) {
  Dims strides(shape.size());
  uint64_t stride = 1;  // Unsigned, as the shape may not have been checked yet.
  for (size_t i = shape.size(); i-- > 0;) {
    strides[i] = static_cast<int64_t>(stride);
    stride *= static_cast<uint64_t>(std::max<int64_t>(shape[i], 1));
  }
  return strides;
}

Dims broadcast_shapes(IntSpan a, IntSpan b) {
  Dims shape(std::max(a.size(), b.size()));
  for (size_t back = 1; back <= shape.size(); ++back) {
    const int64_t x = back <= a.size() ? a[a.size() - back] : 1;
    const int64_t y = back <= b.size() ? b[b.size() - back] : 1;
    PYINTERP_CHECK(x == y || x == 1 || y == 1, "cannot broadcast ", a, " with ", b, ": ", x,
                   " != ", y);
    shape[shape.size() - back] = x == 1 ? y : x;
  }
  return shape;
}

int64_t wrap_dim(int64_t dim, int64_t rank) {
  const int64_t limit = std::max<int64_t>(rank, 1);
  PYINTERP_CHECK_AS(Index, dim >= -limit && dim < limit, "dimension ", dim, " is out of range [",
                    -limit, ", ", limit - 1, "]");
  return dim < 0 ? dim + limit : dim;
}

}  // namespace pyinterp
