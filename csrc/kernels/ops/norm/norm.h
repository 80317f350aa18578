// What the normalisation operators share.
#pragma once

#include "kernels/ops/nn_common.h"

namespace pyinterp::nn {

/// An output, and the means and reciprocal standard deviations that made it.
using Normalised = std::tuple<Tensor, Tensor, Tensor>;

/// Checks that the parameters have `shape`, and either the input's dtype or, beside a half input,
/// float32. Returns theirs, which is that of the statistics.
DType check_parameters(const Tensor& input, IntSpan shape,
                       std::initializer_list<std::pair<const char*, OptionalTensor>> parameters);

/// A parameter's elements, or `count` copies of `absent` if there is none.
std::vector<double> values_of(OptionalTensor tensor, int64_t count, double absent);
/// A 1-D CPU tensor.
Tensor tensor_of(const std::vector<double>& values, DType dtype);

}  // namespace pyinterp::nn
