// Cutting a tensor into a list of views.
#include <algorithm>

#include "kernels/aten.h"
#include "kernels/builtin.h"
#include "kernels/ops/shape/geometry.h"

namespace pyinterp {
namespace {

using Pieces = std::vector<Tensor>;

/// An empty, expanded or Meta tensor can be cut into more pieces than memory could list.
constexpr int64_t kMaxPieces = 1 << 24;

int64_t checked_count(int64_t pieces) {
  PYINTERP_CHECK(pieces <= kMaxPieces, "cannot make ", pieces, " pieces: the limit is ",
                 kMaxPieces);
  return pieces;
}

int64_t size_to_split(const Tensor& self, int64_t dim) {
  PYINTERP_CHECK(self.dim() > 0, "cannot split a 0-d tensor");
  return self.size(dim);
}

Pieces split(const Tensor& self, int64_t split_size, int64_t dim) {
  const int64_t size = size_to_split(self, dim);
  PYINTERP_CHECK(split_size > 0 || (split_size == 0 && size == 0),
                 "split_size must be positive, got ", split_size);
  Pieces pieces(checked_count(size == 0 ? 1 : (size - 1) / split_size + 1));
  for (int64_t i = 0; i < std::ssize(pieces); ++i) {
    const int64_t start = i * split_size;
    pieces[i] = aten::narrow(self, dim, start, std::min(split_size, size - start));
  }
  return pieces;
}

Pieces split_with_sizes(const Tensor& self, IntSpan sizes, int64_t dim) {
  const int64_t size = size_to_split(self, dim);
  int64_t total = 0;
  for (int64_t length : sizes) {
    PYINTERP_CHECK(length >= 0, "split sizes must not be negative, got ", sizes);
    total = checked_add(total, length);
  }
  PYINTERP_CHECK(total == size, "split sizes ", sizes, " must add up to ", size,
                 ", the size of dimension ", dim);
  dim = wrap_dim(dim, self.dim());
  Pieces pieces;
  Geometry view(self);
  for (int64_t length : sizes) {
    view.shape[dim] = length;
    pieces.push_back(view.apply(self));
    view.advance(dim, length);
  }
  return pieces;
}

Pieces split_sizes(const Tensor& self, IntSpan sizes, int64_t dim) {
  return aten::split_with_sizes.call<Pieces>(self, sizes, dim);
}

Pieces chunk(const Tensor& self, int64_t chunks, int64_t dim) {
  const int64_t size = size_to_split(self, dim);
  PYINTERP_CHECK(chunks > 0, "chunks must be positive, got ", chunks);
  if (size == 0) return split_sizes(self, Dims(checked_count(chunks)), dim);
  return aten::split.call<Pieces>(self, (size - 1) / chunks + 1, dim);
}

Pieces tensor_split_at(const Tensor& self, IntSpan indices, int64_t dim) {
  const int64_t size = size_to_split(self, dim);
  dim = wrap_dim(dim, self.dim());
  Pieces pieces;
  for (size_t i = 0; i <= indices.size(); ++i) {
    pieces.push_back(aten::slice(self, dim, i == 0 ? 0 : indices[i - 1],
                                 i == indices.size() ? size : indices[i]));
  }
  return pieces;
}

Pieces tensor_split_sections(const Tensor& self, int64_t sections, int64_t dim) {
  const int64_t size = size_to_split(self, dim);
  PYINTERP_CHECK(sections > 0, "sections must be positive, got ", sections);
  Dims indices(checked_count(sections) - 1);
  for (int64_t i = 1; i < sections; ++i) {
    indices[i - 1] = i * (size / sections) + std::min(i, size % sections);
  }
  return tensor_split_at(self, indices, dim);
}

int64_t integer_in(const Tensor& number) { return aten::item.call<Scalar>(number).to<int64_t>(); }

Pieces tensor_split_by_tensor(const Tensor& self, const Tensor& where, int64_t dim) {
  PYINTERP_CHECK(where.device() == Device::CPU && where.dtype() == DType::Int64 && where.dim() <= 1,
                 "indices or sections must be a 0-d or 1-d int64 tensor on the CPU, got ",
                 where.dtype(), " of shape ", where.shape(), " on ", where.device());
  if (where.dim() == 0) return tensor_split_sections(self, integer_in(where), dim);
  Dims indices;
  for (const Tensor& index : aten::unbind.call<Pieces>(where)) indices.push_back(integer_in(index));
  return tensor_split_at(self, indices, dim);
}

Pieces unbind(const Tensor& self, int64_t dim) {
  dim = wrap_dim(dim, self.dim());
  Pieces pieces(checked_count(self.size(dim)));
  for (int64_t i = 0; i < std::ssize(pieces); ++i) pieces[i] = aten::select(self, dim, i);
  return pieces;
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.any_device("split.Tensor(Tensor(a -> *) self, SymInt split_size, int dim=0) -> Tensor(a)[]",
               split);
  m.composite("split.sizes(Tensor(a -> *) self, SymInt[] split_size, int dim=0) -> Tensor(a)[]",
              split_sizes);
  m.any_device(
      "split_with_sizes(Tensor(a -> *) self, SymInt[] split_sizes, int dim=0) -> Tensor(a)[]",
      split_with_sizes);
  m.composite("chunk(Tensor(a -> *) self, int chunks, int dim=0) -> Tensor(a)[]", chunk);
  m.composite(
      "tensor_split.sections(Tensor(a -> *) self, SymInt sections, int dim=0) -> Tensor(a)[]",
      tensor_split_sections);
  m.composite(
      "tensor_split.indices(Tensor(a -> *) self, SymInt[] indices, int dim=0) -> Tensor(a)[]",
      tensor_split_at);
  m.composite(
      "tensor_split.tensor_indices_or_sections(Tensor(a -> *) self, "
      "Tensor tensor_indices_or_sections, int dim=0) -> Tensor(a)[]",
      tensor_split_by_tensor);
  m.any_device("unbind.int(Tensor(a -> *) self, int dim=0) -> Tensor(a)[]", unbind);
}

}  // namespace pyinterp
