// The losses that a model computes when it is exported with labels.
#include "kernels/aten.h"
#include "kernels/ops/nn_common.h"

namespace pyinterp::nn {
namespace {

enum Reduction : int64_t { kNone, kMean, kSum };

Tensor reduce(const Tensor& losses, int64_t reduction) {
  PYINTERP_CHECK(reduction >= kNone && reduction <= kSum,
                 "reduction must be 0 (none), 1 (mean) or 2 (sum), got ", reduction);
  return reduction == kNone ? losses : (reduction == kMean ? aten::mean : aten::sum)(losses);
}

Tensor mse_loss(const Tensor& self, const Tensor& target, int64_t reduction) {
  const Tensor error = aten::sub(self, target);
  check_floating(error);
  return reduce(aten::mul(error, error), reduction);
}

Tensor cross_entropy(const Tensor& self, const Tensor& target, OptionalTensor weight,
                     int64_t reduction, int64_t ignore_index, double smoothing) {
  PYINTERP_CHECK(self.dim() > 0, "the input needs a dimension of classes");
  PYINTERP_CHECK(smoothing <= 1, "label_smoothing must be between 0 and 1, got ", smoothing);
  const int64_t dim = self.dim() > 1, classes = self.size(dim);
  Tensor costs = aten::neg(aten::log_softmax(self, dim));
  if (weight) {
    PYINTERP_CHECK(same_shape(weight->shape(), Dims{classes}), "expected a weight for each of ",
                   classes, " classes, got ", weight->shape());
    check_alike(self, weight, "weight");
    Dims shape{classes};
    shape.resize(self.dim() - dim, 1);
    costs = aten::mul(costs, aten::reshape(*weight, shape));
  }
  const auto smoothed = [&](const Tensor& losses) {
    if (smoothing <= 0) return losses;
    return aten::add(aten::mul_scalar(losses, 1 - smoothing), aten::mean_dim(costs, Dims{dim}),
                     smoothing);
  };
  if (same_shape(self.shape(), target.shape()) && is_floating(target.dtype())) {
    PYINTERP_CHECK(ignore_index < 0, "ignore_index does not apply to probabilities");
    return reduce(smoothed(aten::sum_dim_intlist(aten::mul(costs, target), Dims{dim})), reduction);
  }

  Dims expected;
  for (int64_t i = 0; i < self.dim(); ++i) {
    if (i != dim) expected.push_back(self.size(i));
  }
  PYINTERP_CHECK(target.dtype() == DType::Int64 && same_shape(target.shape(), expected),
                 "expected int64 labels of ", expected, " or probabilities of ", self.shape(),
                 ", got ", target.dtype(), " of ", target.shape());
  const Tensor ignored = aten::eq_scalar(target, ignore_index),
               labels = aten::masked_fill(target, ignored, 0);
  const Tensor chosen = aten::squeeze(aten::gather(costs, dim, aten::unsqueeze(labels, dim)), dim);
  const Tensor losses = aten::masked_fill(smoothed(chosen), ignored, 0);
  if (reduction != kMean) return reduce(losses, reduction);
  const Tensor shares =
      aten::masked_fill(weight ? aten::take(*weight, labels) : aten::ones_like(losses), ignored, 0);
  // A half type would overflow in the sums long before it does in their ratio.
  const DType wide = real_dtype(self.dtype());
  return aten::to(aten::div(aten::sum(losses, wide), aten::sum(shares, wide)), self.dtype());
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.any_device("mse_loss(Tensor self, Tensor target, int reduction=1) -> Tensor", mse_loss);
  m.composite(
      "cross_entropy_loss(Tensor self, Tensor target, Tensor? weight=None, int reduction=1, SymInt "
      "ignore_index=-100, float label_smoothing=0.) -> Tensor",
      cross_entropy);
}

}  // namespace pyinterp::nn
