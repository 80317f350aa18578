// Views of part of a tensor.
#include <algorithm>

#include "kernels/aten.h"
#include "kernels/builtin.h"
#include "kernels/ops/shape/geometry.h"

namespace pyinterp {
namespace {

/// Keeps `count` elements of `dim`, `step` apart.
void take_every(Geometry& view, int64_t dim, int64_t step, int64_t count) {
  view.shape[dim] = count;
  // A step large enough to overflow leaves at most one element, whose stride is never used.
  int64_t stride;
  if (!__builtin_mul_overflow(view.strides[dim], step, &stride)) view.strides[dim] = stride;
}

Tensor select(const Tensor& self, int64_t dim, int64_t index) {
  PYINTERP_CHECK_AS(Index, self.dim() > 0, "cannot index a 0-d tensor");
  dim = wrap_dim(dim, self.dim());
  const int64_t size = self.shape()[dim];
  PYINTERP_CHECK_AS(Index, index >= -size && index < size, "index ", index,
                    " is out of range for dimension ", dim, " of shape ", self.shape());
  Geometry view(self);
  view.advance(dim, index < 0 ? index + size : index);
  view.erase(dim);
  return view.apply(self);
}

Tensor slice(const Tensor& self, int64_t dim, std::optional<int64_t> start,
             std::optional<int64_t> end, int64_t step) {
  PYINTERP_CHECK_AS(Index, self.dim() > 0, "cannot slice a 0-d tensor");
  dim = wrap_dim(dim, self.dim());
  PYINTERP_CHECK(step > 0, "step must be positive, got ", step);
  const int64_t size = self.shape()[dim];
  const auto place = [&](int64_t at, int64_t lowest) {
    return std::clamp(at < 0 ? at + size : at, lowest, size);
  };
  const int64_t first = place(start.value_or(0), 0), last = place(end.value_or(size), first);
  Geometry view(self);
  view.advance(dim, first);
  take_every(view, dim, step, first == last ? 0 : (last - first - 1) / step + 1);
  return view.apply(self);
}

Tensor narrow(const Tensor& self, int64_t dim, int64_t start, int64_t length) {
  PYINTERP_CHECK(self.dim() > 0, "cannot narrow a 0-d tensor");
  PYINTERP_CHECK(length >= 0, "length must not be negative, got ", length);
  const int64_t size = self.size(dim);
  PYINTERP_CHECK_AS(Index, start >= -size && start <= size, "start ", start,
                    " is out of range for dimension ", dim, " of shape ", self.shape());
  if (start < 0) start += size;
  PYINTERP_CHECK(start <= size - length, "start ", start, " + length ", length,
                 " exceeds the dimension's size, ", size);
  return aten::slice(self, dim, start, start + length);
}

Tensor narrow_from_tensor(const Tensor& self, int64_t dim, const Tensor& start, int64_t length) {
  PYINTERP_CHECK(start.dim() == 0 && is_integer(start.dtype()),
                 "start must be a 0-d integer tensor, got ", start.dtype(), " of shape ",
                 start.shape());
  return aten::narrow(self, dim, aten::item.call<Scalar>(start).to<int64_t>(), length);
}

Tensor diagonal(const Tensor& self, int64_t offset, int64_t dim1, int64_t dim2) {
  const int64_t rows = wrap_dim(dim1, self.dim()), columns = wrap_dim(dim2, self.dim());
  PYINTERP_CHECK(rows != columns, "dim1 and dim2 must differ, got ", dim1, " and ", dim2);
  Geometry view(self);
  const int64_t length = offset >= 0 ? std::min(view.shape[rows], view.shape[columns] - offset)
                                     : std::min(view.shape[rows] + offset, view.shape[columns]);
  if (length > 0) view.advance(offset >= 0 ? columns : rows, std::abs(offset));
  view.shape.push_back(std::max<int64_t>(length, 0));
  view.strides.push_back(checked_add(view.strides[rows], view.strides[columns]));
  view.erase(std::max(rows, columns));
  view.erase(std::min(rows, columns));
  return view.apply(self);
}

Tensor diagonal_copy(const Tensor& self, int64_t offset, int64_t dim1, int64_t dim2) {
  return aten::clone(aten::diagonal(self, offset, dim1, dim2), MemoryFormat::Contiguous);
}

Tensor unfold(const Tensor& self, int64_t dim, int64_t size, int64_t step) {
  dim = wrap_dim(dim, self.dim());
  const int64_t available = size_or_one(self, dim);
  PYINTERP_CHECK(size >= 0 && size <= available, "a window of ", size, " does not fit dimension ",
                 dim, " of shape ", self.shape());
  PYINTERP_CHECK(step > 0, "step must be positive, got ", step);
  Geometry view(self);
  view.shape.push_back(size);
  view.strides.push_back(self.dim() == 0 ? 1 : self.strides()[dim]);
  if (self.dim() > 0) take_every(view, dim, step, checked_add((available - size) / step, 1));
  return view.apply(self);
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.any_device("select.int(Tensor(a) self, int dim, SymInt index) -> Tensor(a)", select);
  m.any_device(
      "slice.Tensor(Tensor(a) self, int dim=0, SymInt? start=None, SymInt? end=None, "
      "SymInt step=1) -> Tensor(a)",
      slice);
  m.composite("narrow(Tensor(a) self, int dim, SymInt start, SymInt length) -> Tensor(a)", narrow);
  m.composite("narrow.Tensor(Tensor(a) self, int dim, Tensor start, SymInt length) -> Tensor(a)",
              narrow_from_tensor);
  m.any_device("diagonal(Tensor(a) self, int offset=0, int dim1=0, int dim2=1) -> Tensor(a)",
               diagonal);
  m.any_device("diagonal_copy(Tensor self, int offset=0, int dim1=0, int dim2=1) -> Tensor",
               diagonal_copy);
  m.structured("unfold(Tensor(a) self, int dimension, int size, int step) -> Tensor(a)", unfold);
}

}  // namespace pyinterp
