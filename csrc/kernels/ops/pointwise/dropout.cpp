// Dropout. Outside training it returns its input.
#include <cmath>

#include "kernels/aten.h"
#include "kernels/ops/nn_common.h"

namespace pyinterp::nn {
namespace {

bool drops(const Tensor& input, double p, bool train) {
  PYINTERP_CHECK(p >= 0 && p <= 1, "the probability must be between 0 and 1, got ", p);
  return train && p > 0 && input.numel() > 0;
}

/// Ones with probability 1 - p, and otherwise zeros: one for each element, or for each channel.
Tensor survivors(const Tensor& input, double p, bool whole_channels) {
  if (!whole_channels) return aten::bernoulli_float_(aten::empty_like(input), 1 - p);
  PYINTERP_CHECK(input.dim() >= 2, "expected (batch, channels, ...), got ", input.shape());
  Dims shape = input.shape().first(2);
  shape.resize(input.dim(), 1);
  return aten::bernoulli_float_(aten::new_empty(input, shape), 1 - p);
}

Tensor rescaled(const Tensor& survivors, double p) {
  return p < 1 ? aten::div_scalar_(survivors, 1 - p) : survivors;
}

template <const Op& Multiply, bool WholeChannels>
Tensor dropout(const Tensor& input, double p, bool train) {
  if (!drops(input, p, train)) return input;
  return Multiply(input, rescaled(survivors(input, p, WholeChannels), p));
}

/// Drops to SELU's lower limit, then restores a mean of 0 and a variance of 1.
template <const Op& Multiply, bool WholeChannels>
Tensor alpha_dropout(const Tensor& input, double p, bool train) {
  if (!drops(input, p, train)) return input;
  constexpr double kLimit = 1.7580993408473766;
  const double gain = p < 1 ? 1 / std::sqrt((1 - p) * (1 + p * kLimit * kLimit)) : 0;
  const Tensor kept = survivors(input, p, WholeChannels);
  const Tensor offset = aten::mul_scalar(aten::add_scalar(kept, p - 1), kLimit * gain);
  return aten::add_(Multiply(input, aten::mul_scalar(kept, gain)), offset);
}

std::tuple<Tensor, Tensor> native_dropout(const Tensor& input, double p,
                                          std::optional<bool> train) {
  if (!drops(input, p, train.value_or(true))) {
    return {aten::clone(input), aten::ones_like(input, DType::Bool)};
  }
  const Tensor factors = rescaled(survivors(input, p, false), p);
  return {aten::mul(input, factors), aten::to(factors, DType::Bool)};
}

}  // namespace

PYINTERP_BUILTINS(m) {
  using Dropout = Tensor (*)(const Tensor&, double, bool);
  const auto define = [&](const char* name, Dropout functional, Dropout in_place) {
    m.composite(concat(name, "(Tensor input, float p, bool train) -> Tensor").c_str(), functional);
    m.composite(concat(name, "_(Tensor(a!) self, float p, bool train) -> Tensor(a!)").c_str(),
                in_place);
  };
  define("dropout", dropout<aten::mul, false>, dropout<aten::mul_, false>);
  define("feature_dropout", dropout<aten::mul, true>, dropout<aten::mul_, true>);
  define("alpha_dropout", alpha_dropout<aten::mul, false>, alpha_dropout<aten::mul_, false>);
  define("feature_alpha_dropout", alpha_dropout<aten::mul, true>, alpha_dropout<aten::mul_, true>);
  m.any_device("native_dropout(Tensor input, float p, bool? train) -> (Tensor, Tensor)",
               native_dropout);
}

}  // namespace pyinterp::nn
