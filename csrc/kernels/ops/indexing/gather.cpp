// Reading along one dimension by index.
#include "kernels/aten.h"
#include "kernels/builtin.h"
#include "kernels/copy.h"
#include "kernels/ops/indexing/selection.h"
#include "kernels/ops/linalg/packed_weight.h"
#include "kernels/ops/shape/geometry.h"

namespace pyinterp {
namespace {

template <nn::Precision P>
Tensor index_select(const Tensor& self, int64_t dim, const Tensor& index) {
  dim = wrap_dim(dim, self.dim());
  const Selection slices = select_slices(self, dim, index);
  if (dim == 0 && (self.storage().unread() || P != nn::Precision::Full)) {
    if (Tensor rows = nn::look_up_rows(self, slices.offsets, P); rows.defined()) return rows;
  }
  const Tensor out = slices.read();
  if (self.dim() > 0) return out;
  PYINTERP_CHECK(index.numel() == 1, "a 0-d tensor takes one index, got ", index.numel());
  return out.as_strided({}, {}, 0);
}

Tensor embedding(const Tensor& weight, const Tensor& indices, int64_t /*padding_idx*/,
                 bool /*scale_grad_by_freq*/, bool /*sparse*/) {
  PYINTERP_CHECK(weight.dim() == 2, "the weight must be a matrix, got shape ", weight.shape());
  check_index(weight, indices);
  if (indices.dim() == 1) return aten::index_select(weight, 0, indices);
  Dims shape = indices.shape();
  shape.push_back(weight.size(1));
  return aten::view(aten::index_select(weight, 0, aten::reshape(indices, Dims{-1})), shape);
}

Tensor gather(const Tensor& self, int64_t dim, const Tensor& index, bool /*sparse_grad*/) {
  return select_along(self, wrap_dim(dim, self.dim()), index).read();
}

Tensor take(const Tensor& self, const Tensor& index) {
  check_index(self, index);
  const Tensor offsets = offsets_of(self, index, self.numel(), 1, 0, {.counts_from_end = true});
  return Selection{contiguous(self), index.shape(), Dims(index.dim()), offsets, offsets.strides()}
      .read();
}

Tensor take_along_dim(const Tensor& self, const Tensor& indices, std::optional<int64_t> along) {
  PYINTERP_CHECK(indices.dtype() == DType::Int64, "expected indices of dtype int64, got ",
                 indices.dtype());
  if (!along) {
    return aten::gather(aten::reshape(self, Dims{-1}), 0, aten::reshape(indices, Dims{-1}));
  }
  PYINTERP_CHECK(self.dim() == indices.dim(), "the indices, of shape ", indices.shape(),
                 ", must have as many dimensions as shape ", self.shape());
  const int64_t dim = wrap_dim(*along, self.dim());
  const auto broadcast_but_for_dim = [&](const Tensor& tensor, const Tensor& other) {
    Dims shape = other.shape();
    shape[dim] = tensor.size(dim);
    return aten::expand(tensor, broadcast_shapes(shape, tensor.shape()));
  };
  const Tensor index = broadcast_but_for_dim(indices, self);
  const Tensor source = broadcast_but_for_dim(self, indices);
  return aten::gather(source, dim, aten::remainder(index, Scalar(self.size(dim))));
}

Tensor one_hot(const Tensor& self, int64_t classes) {
  PYINTERP_CHECK(self.dtype() == DType::Int64, "expected classes of dtype int64, got ",
                 self.dtype());
  const bool has_values = self.numel() > 0 && !self.is_meta();
  PYINTERP_CHECK(classes > 0 || (classes == -1 && has_values),
                 "num_classes must be positive, or -1 with values to infer it from; got ", classes);
  if (has_values) {
    const auto [min, max] = aten::aminmax.call<std::tuple<Tensor, Tensor>>(self);
    const auto lowest = aten::item.call<Scalar>(min).to<int64_t>();
    const auto highest = aten::item.call<Scalar>(max).to<int64_t>();
    if (classes == -1) classes = checked_add(highest, 1);
    PYINTERP_CHECK(lowest >= 0 && highest < classes, "class ", lowest < 0 ? lowest : highest,
                   " is out of range for ", classes, " classes");
  }
  Dims shape = self.shape();
  shape.push_back(classes);
  if (!has_values) return aten::empty(shape, self.dtype(), Layout::Strided, self.device());
  const Tensor out = aten::zeros(shape, self.dtype(), Layout::Strided, self.device());
  return aten::scatter_(out, -1, aten::unsqueeze(self, -1), Scalar(1));
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.kernel("index_select(Tensor self, int dim, Tensor index) -> Tensor",
           index_select<nn::Precision::Full>);
  nn::offer_precision(nn::Precision::Int8, "aten::index_select",
                      make_kernel(index_select<nn::Precision::Int8>));
  nn::offer_precision(nn::Precision::Int4, "aten::index_select",
                      make_kernel(index_select<nn::Precision::Int4>));
  m.any_device(
      "embedding(Tensor weight, Tensor indices, SymInt padding_idx=-1, "
      "bool scale_grad_by_freq=False, bool sparse=False) -> Tensor",
      embedding);
  m.kernel("gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False) -> Tensor",
           gather);
  m.kernel("take(Tensor self, Tensor index) -> Tensor", take);
  m.composite("take_along_dim(Tensor self, Tensor indices, int? dim=None) -> Tensor",
              take_along_dim);
  m.composite("one_hot(Tensor self, int num_classes=-1) -> Tensor", one_hot);
}

}  // namespace pyinterp
