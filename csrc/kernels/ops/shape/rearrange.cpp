// Views that reorder or broadcast dimensions.
#include <algorithm>

#include "kernels/aten.h"
#include "kernels/builtin.h"
#include "kernels/ops/shape/geometry.h"

namespace pyinterp {
namespace {

Tensor expand(const Tensor& self, IntSpan size, bool /*implicit*/) {
  const int64_t rank = std::ssize(size), added = rank - self.dim();
  PYINTERP_CHECK(added >= 0, "cannot expand ", self.shape(), " to ", size,
                 ", which has fewer dimensions");
  Geometry view(self);
  view.shape = size;
  view.strides = Dims(rank);
  for (int64_t d = rank; d-- > 0;) {
    const int64_t had = d < added ? 1 : self.shape()[d - added];
    if (size[d] == -1 && d >= added) view.shape[d] = had;
    PYINTERP_CHECK(view.shape[d] == had || (had == 1 && size[d] >= 0), "cannot expand ",
                   self.shape(), " to ", size, ": size ", had, " cannot become ", size[d]);
    if (view.shape[d] != had || self.dim() == 0) continue;
    view.strides[d] =
        d < added ? checked_mul(view.shape[d + 1], view.strides[d + 1]) : self.strides()[d - added];
  }
  return view.apply(self);
}

Tensor broadcast_to(const Tensor& self, IntSpan size) { return aten::expand(self, size); }

Tensor expand_as(const Tensor& self, const Tensor& other) {
  return aten::expand(self, other.shape());
}

std::vector<Tensor> broadcast_tensors(TensorList tensors) {
  Dims shape;
  for (const Tensor& tensor : tensors) shape = broadcast_shapes(shape, tensor.shape());
  std::vector<Tensor> results;
  for (const Tensor& tensor : tensors) {
    results.push_back(same_shape(tensor.shape(), shape) ? tensor : aten::expand(tensor, shape));
  }
  return results;
}

Tensor permute(const Tensor& self, IntSpan dims) {
  PYINTERP_CHECK(std::ssize(dims) == self.dim(), "the order ", dims, " must name each of the ",
                 self.dim(), " dimensions of shape ", self.shape());
  dim_bits(dims, self.dim());
  Geometry view(self);
  for (size_t d = 0; d < dims.size(); ++d) {
    view.shape[d] = self.size(dims[d]);
    view.strides[d] = self.stride(dims[d]);
  }
  return view.apply(self);
}

Tensor transpose(const Tensor& self, int64_t dim0, int64_t dim1) {
  dim0 = wrap_dim(dim0, self.dim());
  dim1 = wrap_dim(dim1, self.dim());
  if (dim0 == dim1) return aten::alias(self);
  Geometry view(self);
  std::swap(view.shape[dim0], view.shape[dim1]);
  std::swap(view.strides[dim0], view.strides[dim1]);
  return view.apply(self);
}

Tensor swapaxes(const Tensor& self, int64_t axis0, int64_t axis1) {
  return aten::transpose(self, axis0, axis1);
}

Tensor t(const Tensor& self) {
  PYINTERP_CHECK(self.dim() <= 2, "expected at most 2 dimensions, got shape ", self.shape());
  return aten::transpose(self, 0, self.dim() < 2 ? 0 : 1);
}

Tensor matrix_transpose(const Tensor& self) {
  PYINTERP_CHECK(self.dim() != 1, "expected a matrix or a batch of them, got shape ", self.shape());
  return self.dim() == 0 ? self : aten::transpose(self, -2, -1);
}

Tensor reverse_dims(const Tensor& self) {
  Dims order;
  for (int64_t d = self.dim(); d-- > 0;) order.push_back(d);
  return aten::permute(self, order);
}

Tensor move_dims(const Tensor& self, IntSpan source, IntSpan destination) {
  PYINTERP_CHECK(source.size() == destination.size(), "source ", source, " and destination ",
                 destination, " must have the same length");
  const int64_t rank = self.dim();
  const uint64_t moved = dim_bits(source, rank), taken = dim_bits(destination, rank);
  if (rank == 0) return aten::alias(self);
  Dims order(rank);
  for (size_t i = 0; i < source.size(); ++i) {
    order[wrap_dim(destination[i], rank)] = wrap_dim(source[i], rank);
  }
  for (int64_t to = 0, from = 0; to < rank; ++to) {
    if (taken >> to & 1) continue;
    while (moved >> from & 1) ++from;
    order[to] = from++;
  }
  return aten::permute(self, order);
}

Tensor move_dim(const Tensor& self, int64_t source, int64_t destination) {
  return move_dims(self, {&source, 1}, {&destination, 1});
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.any_device("expand(Tensor(a) self, SymInt[] size, *, bool implicit=False) -> Tensor(a)",
               expand);
  m.composite("expand_as(Tensor(a) self, Tensor other) -> Tensor(a)", expand_as);
  m.composite("broadcast_to(Tensor(a) self, SymInt[] size) -> Tensor(a)", broadcast_to);
  m.composite("broadcast_tensors(Tensor[] tensors) -> Tensor[]", broadcast_tensors);
  m.any_device("permute(Tensor(a) self, int[] dims) -> Tensor(a)", permute);
  m.any_device("transpose.int(Tensor(a) self, int dim0, int dim1) -> Tensor(a)", transpose);
  m.composite("swapaxes(Tensor(a) self, int axis0, int axis1) -> Tensor(a)", swapaxes);
  m.composite("swapdims(Tensor(a) self, int dim0, int dim1) -> Tensor(a)", swapaxes);
  m.any_device("t(Tensor(a) self) -> Tensor(a)", t);
  m.composite("mT(Tensor(a) self) -> Tensor(a)", matrix_transpose);
  m.composite("numpy_T(Tensor(a) self) -> Tensor(a)", reverse_dims);
  m.composite("movedim.int(Tensor(a) self, int source, int destination) -> Tensor(a)", move_dim);
  m.composite("movedim.intlist(Tensor(a) self, int[] source, int[] destination) -> Tensor(a)",
              move_dims);
  m.composite("moveaxis.intlist(Tensor(a) self, int[] source, int[] destination) -> Tensor(a)",
              move_dims);
  m.composite("moveaxis.int(Tensor(a) self, int source, int destination) -> Tensor(a)", move_dim);
}

}  // namespace pyinterp
