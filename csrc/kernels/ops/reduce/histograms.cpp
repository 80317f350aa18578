// Counting the elements that fall in each of a row of bins.
#include <algorithm>
#include <cmath>

#include "kernels/builtin.h"
#include "kernels/copy.h"
#include "kernels/ops/indexing/selection.h"
#include "pyinterp/caller.h"

namespace pyinterp {
namespace {

template <class T>
void count_in_bins(const Tensor& counts, std::span<const T> values, double min, double max) {
  if (min == max && !values.empty()) {
    const bool has_nan = std::ranges::any_of(values, [](T x) { return std::isnan(x); });
    min = has_nan ? NAN : std::ranges::min(values);
    max = has_nan ? NAN : std::ranges::max(values);
  }
  if (min == max) {
    min -= 1;
    max += 1;
  }
  PYINTERP_CHECK(std::isfinite(min) && std::isfinite(max), "the range [", min, ", ", max,
                 "] is not finite");
  PYINTERP_CHECK(min < max, "max must be larger than min, got [", min, ", ", max, "]");
  // The arithmetic is in T, as PyTorch's is, so that a value on an edge falls on the same side.
  const auto low = static_cast<T>(min), high = static_cast<T>(max);
  const auto bins = static_cast<T>(counts.numel());
  int64_t* tally = counts.mutable_data<int64_t>();
  for (const T value : values) {
    if (!(value >= low && value <= high)) continue;
    const T place = (value - low) * bins / (high - low);
    const int64_t bin = place >= 0 && place < bins ? static_cast<int64_t>(place) : counts.numel();
    ++tally[std::min(bin, counts.numel() - 1)];
  }
}

Tensor histc(const Tensor& self, int64_t bins, Scalar min, Scalar max) {
  PYINTERP_CHECK_AS(NotImplemented, is_floating(self.dtype()), "not implemented for ",
                    self.dtype());
  PYINTERP_CHECK(bins > 0, "bins must be positive, got ", bins);
  const Tensor counts = Tensor::empty(Dims{bins}, DType::Int64, self.device());
  if (!self.is_meta()) {
    const ReleaseGil unlocked(self.numel());
    fill(counts, 0);
    const auto count = [&]<class T>() {
      const Tensor values = contiguous(self, dtype_of<T>);
      count_in_bins(counts, std::span(values.data<T>(), values.numel()), min.to<double>(),
                    max.to<double>());
    };
    self.dtype() == DType::Float64 ? count.operator()<double>() : count.operator()<float>();
  }
  return cast(counts, self.dtype());
}

Tensor bincount(const Tensor& self, OptionalTensor weights, int64_t minlength) {
  PYINTERP_CHECK_AS(NotImplemented, !self.is_meta(),
                    "the result's shape depends on the data, which a meta tensor lacks");
  PYINTERP_CHECK(self.dim() == 1 && is_integer(self.dtype()),
                 "expected a 1-D tensor of integers, got ", self.dtype(), " of shape ",
                 self.shape());
  PYINTERP_CHECK(minlength >= 0, "minlength must not be negative, got ", minlength);
  PYINTERP_CHECK(!weights || same_shape(weights->shape(), self.shape()),
                 "expected weights of shape ", self.shape(), ", got ", weights->shape());
  if (weights) check_device(self, *weights, "weights");
  const ReleaseGil unlocked(self.numel());
  // A private copy, since another thread could change an index between its check and its use.
  const Tensor copy = fresh_copy(self, DType::Int64);
  const IntSpan bins(copy.data<int64_t>(), copy.numel());
  int64_t length = minlength;
  for (const int64_t bin : bins) {
    PYINTERP_CHECK(bin >= 0 && bin < INT64_MAX, "cannot count the value ", bin,
                   ": values must be from 0 to 2^63 - 2");
    length = std::max(length, bin + 1);
  }
  const bool weighted = weights && !bins.empty();
  const Tensor totals = Tensor::empty(Dims{length}, weighted ? DType::Float64 : DType::Int64);
  fill(totals, 0);
  if (!weighted) {
    int64_t* counts = totals.mutable_data<int64_t>();
    for (const int64_t bin : bins) ++counts[bin];
    return totals;
  }
  const Tensor amounts = contiguous(*weights, DType::Float64);
  double* sums = totals.mutable_data<double>();
  const double* amount = amounts.data<double>();
  for (const int64_t bin : bins) sums[bin] += *amount++;
  return weights->dtype() == DType::Float32 ? cast(totals, DType::Float32) : totals;
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.kernel("histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0) -> Tensor", histc);
  m.kernel("bincount(Tensor self, Tensor? weights=None, SymInt minlength=0) -> Tensor", bincount);
}

}  // namespace pyinterp
