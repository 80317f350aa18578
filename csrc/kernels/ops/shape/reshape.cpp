// Views that regroup dimensions and keep the order of the elements.
#include "kernels/aten.h"
#include "kernels/builtin.h"
#include "kernels/ops/shape/geometry.h"
#include "kernels/ops/shape/view_strides.h"

namespace pyinterp {
namespace {

Tensor view(const Tensor& self, IntSpan size) {
  const Dims shape = infer_shape(size, self.numel());
  const std::optional<Dims> strides = view_strides(self, shape);
  PYINTERP_CHECK(strides, "cannot view shape ", self.shape(), " with strides ", self.strides(),
                 " as ", size, " without a copy; use reshape() instead");
  return self.as_strided(shape, *strides, self.storage_offset());
}

Tensor view_dtype(const Tensor& self, DType dtype) {
  const int64_t from = item_size(self.dtype()), to = item_size(dtype);
  Geometry view(self);
  if (from != to) {
    PYINTERP_CHECK(self.dim() > 0 && self.stride(-1) == 1, "viewing ", self.dtype(), " as ", dtype,
                   " needs a last dimension of stride 1, but the strides are ", self.strides());
    const auto rescale = [&](int64_t& count, const char* what) {
      const int64_t bytes = checked_mul(count, from);
      PYINTERP_CHECK(bytes % to == 0, "viewing ", self.dtype(), " as ", dtype, " needs ", what,
                     " divisible by ", to / from, ", got ", count);
      count = bytes / to;
    };
    rescale(view.shape.back(), "a last dimension");
    rescale(view.offset, "a storage offset");
    for (int64_t d = 0; d + 1 < self.dim(); ++d) rescale(view.strides[d], "strides");
  }
  return self.as_strided(view.shape, view.strides, view.offset, dtype);
}

Tensor reshape(const Tensor& self, IntSpan size) {
  if (self.is_contiguous()) return aten::view(self, size);
  const Dims shape = infer_shape(size, self.numel());
  if (view_strides(self, shape)) return aten::view(self, shape);
  return aten::_unsafe_view(aten::clone(self, MemoryFormat::Contiguous), shape);
}

Tensor view_as(const Tensor& self, const Tensor& other) { return aten::view(self, other.shape()); }

Tensor reshape_as(const Tensor& self, const Tensor& other) {
  return aten::reshape(self, other.shape());
}

Tensor flatten(const Tensor& self, int64_t start_dim, int64_t end_dim) {
  const int64_t first = wrap_dim(start_dim, self.dim()), last = wrap_dim(end_dim, self.dim());
  PYINTERP_CHECK(first <= last, "start_dim ", start_dim, " comes after end_dim ", end_dim);
  if (self.dim() == 0) return aten::reshape(self, Dims{1});
  if (first == last) return self;
  Dims shape(self.shape().first(first));
  shape.push_back(checked_numel(self.shape().subspan(first, last - first + 1)));
  for (int64_t size : self.shape().subspan(last + 1)) shape.push_back(size);
  return aten::reshape(self, shape);
}

Tensor ravel(const Tensor& self) {
  return aten::view(self.is_contiguous() ? self : aten::contiguous(self), Dims{-1});
}

Tensor unflatten(const Tensor& self, int64_t dim, IntSpan sizes) {
  dim = wrap_dim(dim, self.dim());
  PYINTERP_CHECK(!sizes.empty(), "sizes must not be empty");
  const Dims inner = infer_shape(sizes, self.size(dim));
  Dims shape(self.shape().first(dim));
  for (int64_t size : inner) shape.push_back(size);
  for (int64_t size : self.shape().subspan(dim + 1)) shape.push_back(size);
  return aten::view(self, shape);
}

Tensor squeeze_where(const Tensor& self, uint64_t dims) {
  Geometry view(self);
  for (int64_t d = self.dim(); d-- > 0;) {
    if ((dims >> d & 1) && view.shape[d] == 1) view.erase(d);
  }
  return view.apply(self);
}

Tensor squeeze(const Tensor& self) { return squeeze_where(self, ~uint64_t{0}); }

Tensor squeeze_dims(const Tensor& self, IntSpan dims) {
  return squeeze_where(self, dim_bits(dims, self.dim()));
}

Tensor squeeze_dim(const Tensor& self, int64_t dim) { return squeeze_dims(self, {&dim, 1}); }

Tensor unsqueeze(const Tensor& self, int64_t dim) {
  dim = wrap_dim(dim, self.dim() + 1);
  Geometry view(self);
  const int64_t stride = dim == self.dim() ? 1 : checked_mul(view.shape[dim], view.strides[dim]);
  view.shape.insert_at(dim, 1);
  view.strides.insert_at(dim, stride);
  return view.apply(self);
}

Tensor atleast_1d(const Tensor& self) {
  return self.dim() == 0 ? aten::reshape(self, Dims{1}) : self;
}

Tensor atleast_2d(const Tensor& self) {
  if (self.dim() == 0) return aten::reshape(self, Dims{1, 1});
  return self.dim() == 1 ? aten::unsqueeze(self, 0) : self;
}

template <Tensor (*fn)(const Tensor&)>
std::vector<Tensor> each(TensorList tensors) {
  std::vector<Tensor> results;
  for (const Tensor& tensor : tensors) results.push_back(fn(tensor));
  return results;
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.structured("view(Tensor(a) self, SymInt[] size) -> Tensor(a)", view);
  m.any_device("view.dtype(Tensor(a) self, ScalarType dtype) -> Tensor(a)", view_dtype);
  m.any_device("_unsafe_view(Tensor self, SymInt[] size) -> Tensor", view);
  m.composite("reshape(Tensor(a) self, SymInt[] shape) -> Tensor(a)", reshape);
  m.composite("view_as(Tensor(a) self, Tensor other) -> Tensor(a)", view_as);
  m.composite("reshape_as(Tensor(a) self, Tensor other) -> Tensor(a)", reshape_as);
  m.composite("flatten.using_ints(Tensor(a) self, int start_dim=0, int end_dim=-1) -> Tensor(a)",
              flatten);
  m.composite("ravel(Tensor(a) self) -> Tensor(a)", ravel);
  m.composite("unflatten.int(Tensor(a) self, int dim, SymInt[] sizes) -> Tensor(a)", unflatten);
  m.any_device("squeeze(Tensor(a) self) -> Tensor(a)", squeeze);
  m.any_device("squeeze.dim(Tensor(a) self, int dim) -> Tensor(a)", squeeze_dim);
  m.any_device("squeeze.dims(Tensor(a) self, int[] dim) -> Tensor(a)", squeeze_dims);
  m.any_device("unsqueeze(Tensor(a) self, int dim) -> Tensor(a)", unsqueeze);
  m.composite("atleast_1d(Tensor self) -> Tensor", atleast_1d);
  m.composite("atleast_1d.Sequence(Tensor[] tensors) -> Tensor[]", each<atleast_1d>);
  m.composite("atleast_2d(Tensor self) -> Tensor", atleast_2d);
  m.composite("atleast_2d.Sequence(Tensor[] tensors) -> Tensor[]", each<atleast_2d>);
}

}  // namespace pyinterp
