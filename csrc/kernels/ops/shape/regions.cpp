// Tensors that differ from another in one region: a slice, a diagonal or a triangle.
#include <algorithm>
#include <cstring>

#include "kernels/aten.h"
#include "kernels/builtin.h"
#include "kernels/copy.h"
#include "kernels/iterator/layout.h"
#include "kernels/ops/indexing/selection.h"
#include "kernels/ops/shape/geometry.h"
#include "pyinterp/caller.h"

namespace pyinterp {
namespace {

using OptionalInt = std::optional<int64_t>;

/// A copy of `self` with `src` in the region that `view` shows.
template <const Op& view, class... Params>
Tensor replace_region(const Tensor& self, const Tensor& src, Params... params) {
  Tensor out = aten::clone(self);
  const Tensor region = view(out, params...);
  PYINTERP_CHECK(same_shape(region.shape(), src.shape()), "expected a source of shape ",
                 region.shape(), ", got ", src.shape());
  aten::copy_(region, src);
  return out;
}

Tensor diag_embed(const Tensor& self, int64_t offset, int64_t dim1, int64_t dim2) {
  const int64_t rows = wrap_dim(dim1, self.dim() + 1), columns = wrap_dim(dim2, self.dim() + 1);
  PYINTERP_CHECK(rows != columns, "dim1 and dim2 must differ, got ", dim1, " and ", dim2);
  const int64_t side = checked_add(self.size(-1), checked_mul(offset, offset < 0 ? -1 : 1));
  Dims shape = self.shape().first(self.dim() - 1);
  shape.insert_at(std::min(rows, columns), side);
  shape.insert_at(std::max(rows, columns), side);
  Tensor out = aten::zeros(shape, self.dtype(), Layout::Strided, self.device());
  aten::copy_(aten::diagonal(out, offset, rows, columns), self);
  return out;
}

Tensor diag(const Tensor& self, int64_t offset) {
  PYINTERP_CHECK(self.dim() == 1 || self.dim() == 2, "expected a vector or a matrix, got shape ",
                 self.shape());
  return (self.dim() == 1 ? aten::diag_embed : aten::diagonal_copy)(self, offset);
}

/// Zeroes what lies outside the upper or lower triangle of each matrix.
template <bool upper>
Tensor keep_triangle_(const Tensor& self, int64_t diagonal) {
  PYINTERP_CHECK(self.dim() >= 2, "expected at least 2 dimensions, got shape ", self.shape());
  check_no_internal_overlap(self);
  self.mutable_data();
  if (self.is_meta() || self.numel() == 0) return self;
  const int64_t rows = self.size(-2), columns = self.size(-1), size = item_size(self.dtype());
  diagonal = std::clamp(diagonal, -rows, columns);
  const Tensor dense = contiguous(self);
  char* data = dense.mutable_data<char>();
  const ReleaseGil unlocked(self.numel());
  for (int64_t i = 0; i < self.numel() / columns; ++i, data += columns * size) {
    const int64_t edge = std::clamp<int64_t>(i % rows + diagonal + !upper, 0, columns);
    std::memset(upper ? data : data + edge * size, 0, (upper ? edge : columns - edge) * size);
  }
  copy_into(self, dense);
  return self;
}

template <bool upper>
Tensor keep_triangle(const Tensor& self, int64_t diagonal) {
  return keep_triangle_<upper>(fresh_copy(self), diagonal);
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.any_device("select_scatter(Tensor self, Tensor src, int dim, SymInt index) -> Tensor",
               replace_region<aten::select, int64_t, int64_t>);
  m.any_device(
      "slice_scatter(Tensor self, Tensor src, int dim=0, SymInt? start=None, SymInt? end=None, "
      "SymInt step=1) -> Tensor",
      replace_region<aten::slice, int64_t, OptionalInt, OptionalInt, int64_t>);
  m.any_device(
      "diagonal_scatter(Tensor self, Tensor src, int offset=0, int dim1=0, int dim2=1) -> Tensor",
      replace_region<aten::diagonal, int64_t, int64_t, int64_t>);
  m.any_device("diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1) -> Tensor",
               diag_embed);
  m.composite("diag(Tensor self, int diagonal=0) -> Tensor", diag);
  m.kernel("tril(Tensor self, SymInt diagonal=0) -> Tensor", keep_triangle<false>);
  m.kernel("triu(Tensor self, SymInt diagonal=0) -> Tensor", keep_triangle<true>);
  m.kernel("tril_(Tensor(a!) self, SymInt diagonal=0) -> Tensor(a!)", keep_triangle_<false>);
  m.kernel("triu_(Tensor(a!) self, SymInt diagonal=0) -> Tensor(a!)", keep_triangle_<true>);
}

}  // namespace pyinterp
