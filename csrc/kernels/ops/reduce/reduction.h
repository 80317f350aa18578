// What reductions share: their dimensions, the walk over the input, and out=.
#pragma once

#include "kernels/ops/pointwise/variants.h"
#include "kernels/ops/reduce/fold.h"

namespace pyinterp {

/// Reductions read their data directly, so a backend must bring its own.
inline constexpr std::initializer_list<DispatchKey> kReductionKeys = {DispatchKey::CPU,
                                                                      DispatchKey::Meta};

class Reduction {
 public:
  /// `dims` is a dimension or a list of them. None and the empty list mean all.
  Reduction(const Tensor& self, const Value& dims, bool keepdim);
  /// From the arguments `self, dim, keepdim, ...`, or from `self, ...` with no dimension.
  explicit Reduction(Args args);

  /// The same reduction of another tensor of the input's shape.
  Reduction of(const Tensor& other) const;

  const Tensor& input() const { return self_; }
  IntSpan shape() const { return shape_; }
  /// How many elements go into each result.
  int64_t count() const { return count_; }
  /// For the folds that have no answer for no elements.
  void check_not_empty() const;

  /// The accumulators, in the result's shape. Each element is first converted to `dtype`.
  Tensor fold(Fold fold, DType dtype, double power = 0) const;
  /// These two are float64 whatever the input is.
  Tensor mean(DType dtype) const;
  Tensor squared_deviations(const Tensor& mean) const;

 private:
  Reduction(const Tensor& self, const Reduction& like);
  Tensor run(const FoldLoop& loop, DType dtype, Tensor companions, double power) const;

  const Tensor& self_;
  Dims shape_;
  /// The result's shape with every reduced dimension kept, as 1.
  Dims kept_shape_;
  int64_t count_ = 1;
  bool dims_given_;
};

/// Replaces each of the float64 accumulators that `fold` returned with a function of it.
template <class Fn>
Tensor transformed(Tensor accumulators, Fn fn) {
  if (accumulators.is_meta()) return accumulators;
  double* data = accumulators.mutable_data<double>();
  for (int64_t i = 0, count = accumulators.numel(); i < count; ++i) data[i] = fn(data[i]);
  return accumulators;
}

/// Throws unless `out` is null, or can take a result of this dtype, shaped and placed like `like`.
void check_out(const Tensor* out, const Tensor& like, DType dtype);
/// Returns `result` as `dtype`, in `out` if there is one.
Tensor deliver(const Tensor* out, const Tensor& result, DType dtype);

/// The dtype of a sum or a product: as asked, or that of `out`, or int64 for smaller integers.
DType summed_dtype(const Tensor* out, const Tensor& self, const Value& asked);

}  // namespace pyinterp
