// Sorting.
#include <algorithm>
#include <cmath>

#include "kernels/aten.h"
#include "kernels/builtin.h"
#include "kernels/copy.h"
#include "kernels/iterator/layout.h"
#include "kernels/ops/indexing/keys.h"
#include "kernels/ops/shape/geometry.h"
#include "pyinterp/caller.h"

namespace pyinterp {
namespace {

using Sorted = std::tuple<Tensor, Tensor>;

/// A view with `dim` swapped with the last dimension.
Tensor swap_with_last(const Tensor& self, int64_t dim) {
  if (self.dim() == 0) return self;
  Geometry view(self);
  std::swap(view.shape[dim], view.shape.back());
  std::swap(view.strides[dim], view.strides.back());
  return self.as_strided(view.shape, view.strides, view.offset);
}

/// Fills `indices` with the first of the positions that sort `self` along `dim`, stably.
void rank_into(const Tensor& indices, const Tensor& self, int64_t dim, bool descending) {
  if (indices.is_meta() || indices.numel() == 0) return;
  const ReleaseGil unlocked(self.numel());
  const int64_t size = size_or_one(self, dim), kept = size_or_one(indices, dim);
  const Tensor keys = keys_of(swap_with_last(self, dim)), target = swap_with_last(indices, dim);
  const Tensor ranks =
      target.is_contiguous() ? target : Tensor::empty(target.shape(), DType::Int64);
  rank_keys(ranks.mutable_data<int64_t>(), keys, size, kept, descending);
  copy_into(target, ranks);
}

Sorted ranked(const Tensor& self, int64_t dim, IntSpan shape, IntSpan strides, bool descending) {
  const Tensor indices = Tensor::empty_strided(shape, strides, DType::Int64, self.device());
  rank_into(indices, self, dim, descending);
  return {select_along(self, dim, indices).read(strides), indices};
}

Sorted sort_stable(const Tensor& self, std::optional<bool>, int64_t dim, bool descending) {
  return ranked(self, wrap_dim(dim, self.dim()), self.shape(), preserved_strides(self), descending);
}

Sorted topk(const Tensor& self, int64_t k, int64_t dim, bool largest, bool /*sorted*/) {
  dim = wrap_dim(dim, self.dim());
  PYINTERP_CHECK(k >= 0 && k <= size_or_one(self, dim), "k = ", k,
                 " is out of range for dimension ", dim, " of shape ", self.shape());
  Dims shape = self.shape();
  if (self.dim() > 0) shape[dim] = k;
  return ranked(self, dim, shape, contiguous_strides(shape), largest);
}

Sorted sort(const Tensor& self, int64_t dim, bool descending) {
  return aten::sort_stable.call<Sorted>(self, false, dim, descending);
}

Tensor argsort(const Tensor& self, int64_t dim, bool descending) {
  return std::get<1>(aten::sort.call<Sorted>(self, dim, descending));
}

Tensor argsort_stable(const Tensor& self, bool stable, int64_t dim, bool descending) {
  return std::get<1>(aten::sort_stable.call<Sorted>(self, stable, dim, descending));
}

/// The lower of the two middle elements, or the first NaN.
Sorted median_along(const Tensor& self, int64_t dim, bool keepdim) {
  dim = wrap_dim(dim, self.dim());
  PYINTERP_CHECK_AS(Index, size_or_one(self, dim) > 0, "dimension ", dim, " of shape ",
                    self.shape(), " is empty");
  const auto [values, indices] = sort(self, dim, false);
  if (self.dim() == 0) return {values, indices};
  const auto [largest, position] = aten::max.call<Sorted>(self, dim, true);
  const Tensor has_nan = aten::isnan(largest);
  const auto pick = [&](const Tensor& if_nan, const Tensor& sorted) {
    const Tensor chosen =
        aten::where(has_nan, if_nan, aten::narrow(sorted, dim, (self.size(dim) - 1) / 2, 1));
    return keepdim ? chosen : aten::squeeze(chosen, dim);
  };
  return {pick(largest, values), pick(position, indices)};
}

Tensor median(const Tensor& self) {
  if (self.numel() == 0 && is_floating(self.dtype()))
    return aten::new_full(self, Dims{}, double{NAN});
  return std::get<0>(median_along(aten::flatten(self), 0, false));
}

}  // namespace

PYINTERP_BUILTINS(m) {
#define SORTED " -> (Tensor values, Tensor indices)"
  m.any_device("sort(Tensor self, int dim=-1, bool descending=False)" SORTED, sort);
  m.kernel("sort.stable(Tensor self, *, bool? stable, int dim=-1, bool descending=False)" SORTED,
           sort_stable);
  m.composite("argsort(Tensor self, int dim=-1, bool descending=False) -> Tensor", argsort);
  m.composite(
      "argsort.stable(Tensor self, *, bool stable, int dim=-1, bool descending=False) -> Tensor",
      argsort_stable);
  m.kernel("topk(Tensor self, SymInt k, int dim=-1, bool largest=True, bool sorted=True)" SORTED,
           topk);
  m.any_device("median(Tensor self) -> Tensor", median);
  m.any_device("median.dim(Tensor self, int dim, bool keepdim=False)" SORTED, median_along);
}

}  // namespace pyinterp
