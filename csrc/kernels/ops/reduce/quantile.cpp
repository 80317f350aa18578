// Quantiles: a sort, and then a read between two ranks.
#include <algorithm>
#include <cmath>

#include "kernels/aten.h"
#include "kernels/builtin.h"

namespace pyinterp {
namespace {

using OptionalDim = std::optional<int64_t>;

/// The place of each quantile in each sorted line, with its fraction. NaNs sort last.
Tensor ranks_in(const Tensor& sorted, const Tensor& q, bool skip_nan) {
  const Tensor nans = aten::sum_dim_intlist(aten::isnan(sorted), Dims{-1}, true);
  const Tensor last = aten::full_like(nans, sorted.size(-1) - 1);
  if (skip_nan) return aten::clamp_min(aten::mul(q, aten::sub(last, nans)), 0);
  return aten::where(aten::ne(nans, 0), aten::to(last, q.dtype()), aten::mul(q, last));
}

Tensor read_at(const Tensor& sorted, const Tensor& ranks, std::string_view interpolation) {
  // In float32 the rank of the last of very many elements can round up, past the end.
  const auto at = [&](const Tensor& whole) {
    const Tensor index = aten::clamp_max(aten::to(whole, DType::Int64), sorted.size(-1) - 1);
    return aten::gather(sorted, -1, index);
  };
  if (interpolation == "lower") return at(aten::floor(ranks));
  if (interpolation == "higher") return at(aten::ceil(ranks));
  if (interpolation == "nearest") return at(aten::round(ranks));
  const Tensor below = aten::floor(ranks);
  const Tensor weight =
      interpolation == "linear" ? aten::sub(ranks, below) : aten::full_like(ranks, 0.5);
  const Tensor start = at(below);
  return aten::lerp(start, at(aten::ceil(ranks)), weight);
}

void check_arguments(const Tensor& self, const Tensor& q, std::string_view interpolation) {
  PYINTERP_CHECK(self.numel() > 0, "an empty tensor has no quantiles");
  PYINTERP_CHECK(self.dtype() == DType::Float32 || self.dtype() == DType::Float64,
                 "expected float32 or float64, got ", self.dtype());
  PYINTERP_CHECK(q.dim() <= 1 && q.dtype() == self.dtype(),
                 "expected q to be a 0-d or 1-D tensor of ", self.dtype(), ", got ", q.dtype(),
                 " of shape ", q.shape());
  constexpr std::string_view kNames[] = {"linear", "lower", "higher", "midpoint", "nearest"};
  PYINTERP_CHECK(std::ranges::count(kNames, interpolation), "interpolation must be linear, lower, ",
                 "higher, midpoint or nearest, not '", interpolation, "'");
  if (q.is_meta()) return;
  const Tensor in_range = aten::eq(aten::clamp_max(aten::clamp_min(q, 0), 1), q);
  PYINTERP_CHECK(aten::item.call<Scalar>(aten::all(in_range)).to<bool>(), "q must be from 0 to 1");
}

template <bool kSkipNaN>
Tensor quantile(const Tensor& self, const Tensor& q, OptionalDim dim, bool keepdim,
                std::string_view interpolation) {
  check_arguments(self, q, interpolation);
  // Each line goes in a new last dimension, which leaves a size of 1 in its old place.
  Dims shape(keepdim ? self.dim() : 0, 1);
  Tensor lines;
  if (dim && self.dim() > 0) {
    const int64_t along = wrap_dim(*dim, self.dim());
    lines = aten::transpose(aten::unsqueeze(self, -1), along, -1);
    shape = self.shape();
    shape[along] = 1;
    if (!keepdim) shape.erase_at(along);
  } else {
    wrap_dim(dim.value_or(0), self.dim());
    lines = aten::flatten(self);
  }
  const Tensor sorted = std::get<0>(aten::sort.call<std::tuple<Tensor, Tensor>>(lines));
  const Tensor values = read_at(sorted, ranks_in(sorted, q, kSkipNaN), interpolation);
  if (q.dim() == 1) shape.insert_at(0, q.numel());
  const Tensor by_quantile = aten::transpose(aten::unsqueeze(values, 0), 0, -1);
  return aten::contiguous(aten::reshape(by_quantile, shape));
}

template <bool kSkipNaN>
Tensor quantile_at(const Tensor& self, double q, OptionalDim dim, bool keepdim,
                   std::string_view interpolation) {
  PYINTERP_CHECK(q >= 0 && q <= 1, "q must be from 0 to 1, got ", q);
  const Tensor fraction = aten::scalar_tensor(q, self.dtype(), Layout::Strided, self.device());
  return quantile<kSkipNaN>(self, fraction, dim, keepdim, interpolation);
}

}  // namespace

#define OPTIONS ", int? dim=None, bool keepdim=False, *, str interpolation=\"linear\") -> Tensor"

PYINTERP_BUILTINS(m) {
  m.composite("quantile(Tensor self, Tensor q" OPTIONS, quantile<false>);
  m.composite("quantile.scalar(Tensor self, float q" OPTIONS, quantile_at<false>);
  m.composite("nanquantile(Tensor self, Tensor q" OPTIONS, quantile<true>);
  m.composite("nanquantile.scalar(Tensor self, float q" OPTIONS, quantile_at<true>);
}

}  // namespace pyinterp
