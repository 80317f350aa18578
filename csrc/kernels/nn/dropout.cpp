// Dropout. Outside training it returns its input.
#include "kernels/nn/calls.h"
#include "kernels/nn/common.h"

namespace pyinterp::nn {
namespace {

bool drops(const Tensor& input, double p, bool train) {
  PYINTERP_CHECK(p >= 0 && p <= 1, "the probability must be between 0 and 1, got ", p);
  return train && p > 0 && input.numel() > 0;
}

/// Ones with probability 1 - p, and otherwise zeros: one for each element, or for each channel.
Tensor survivors(const Tensor& input, double p, bool whole_channels) {
  static const Op empty_like("aten::empty_like"), new_empty("aten::new_empty"),
      bernoulli("aten::bernoulli_.float");
  if (!whole_channels) return bernoulli(empty_like(input), 1 - p);
  PYINTERP_CHECK(input.dim() >= 2, "expected (batch, channels, ...), got ", input.shape());
  Dims shape = input.shape().first(2);
  shape.resize(input.dim(), 1);
  return bernoulli(new_empty(input, shape), 1 - p);
}

Tensor rescaled(const Tensor& survivors, double p) {
  static const Op divide("aten::div_.Scalar");
  return p < 1 ? divide(survivors, 1 - p) : survivors;
}

const Op multiply_in_place("aten::mul_.Tensor");

template <const Op& Multiply, bool WholeChannels>
Tensor dropout(const Tensor& input, double p, bool train) {
  if (!drops(input, p, train)) return input;
  return Multiply(input, rescaled(survivors(input, p, WholeChannels), p));
}

std::tuple<Tensor, Tensor> native_dropout(const Tensor& input, double p,
                                          std::optional<bool> train) {
  static const Op ones_like("aten::ones_like");
  if (!drops(input, p, train.value_or(true))) {
    return {aten::clone(input), ones_like(input, DType::Bool)};
  }
  const Tensor factors = rescaled(survivors(input, p, false), p);
  return {aten::mul(input, factors), aten::to_dtype(factors, DType::Bool)};
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.composite("dropout(Tensor input, float p, bool train) -> Tensor", dropout<aten::mul, false>);
  m.composite("dropout_(Tensor(a!) self, float p, bool train) -> Tensor(a!)",
              dropout<multiply_in_place, false>);
  m.composite("feature_dropout(Tensor input, float p, bool train) -> Tensor",
              dropout<aten::mul, true>);
  m.any_device("native_dropout(Tensor input, float p, bool? train) -> (Tensor, Tensor)",
               native_dropout);
}

}  // namespace pyinterp::nn
