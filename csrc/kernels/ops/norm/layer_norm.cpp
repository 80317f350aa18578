// layer_norm and rms_norm, which normalise over the last dimensions.
#include <limits>

#include "kernels/aten.h"
#include "kernels/ops/norm/norm.h"
#include "kernels/parallel.h"

namespace pyinterp::nn {
namespace {

/// Returns how many dimensions come before the normalised ones.
size_t check_trailing(const Tensor& input, IntSpan shape) {
  check_floating(input);
  PYINTERP_CHECK(!shape.empty(), "normalized_shape must not be empty");
  PYINTERP_CHECK(
      shape.size() <= input.shape().size() && same_shape(input.shape().last(shape.size()), shape),
      "the input's shape ", input.shape(), " does not end in normalized_shape ", shape);
  return input.dim() - shape.size();
}

Normalised native_layer_norm(const Tensor& input, IntSpan shape, OptionalTensor weight,
                             OptionalTensor bias, double eps) {
  Dims reduced = input.shape().first(check_trailing(input, shape));
  reduced.resize(input.dim(), 1);
  const DType saved = check_parameters(input, shape, {{"weight", weight}, {"bias", bias}});
  const DType dtype = real_dtype(input.dtype());
  const Tensor x = contiguous(input, dtype), y = Tensor::empty(x.shape(), dtype, x.device());
  const Tensor w = contiguous_or_none(weight, dtype), b = contiguous_or_none(bias, dtype);
  const Tensor mean = Tensor::empty(reduced, dtype, x.device());
  const Tensor rstd = Tensor::empty(reduced, dtype, x.device());
  const ReleaseGil unlocked(x.numel());
  const int64_t rows = x.is_meta() ? 0 : mean.numel(), columns = product(shape);
  const int64_t rows_per_piece = ceil_div(1 << 13, std::max<int64_t>(columns, 1));
  parallel_for(ceil_div(rows, rows_per_piece), product({16, x.numel()}), [&](int64_t piece) {
    const int64_t row = piece * rows_per_piece;
    layer_norm_stub(x.device(), {dtype, std::min(rows_per_piece, rows - row), columns, eps,
                                 address(x, row * columns), address(w), address(b),
                                 output_address(y, row * columns), output_address(mean, row),
                                 output_address(rstd, row)});
  });
  if (input.numel() == 0) fill(mean, 0);
  return {cast(y, input.dtype()), cast(mean, saved), cast(rstd, saved)};
}

Tensor layer_norm(const Tensor& input, IntSpan shape, OptionalTensor weight, OptionalTensor bias,
                  double eps, bool) {
  return std::get<0>(aten::native_layer_norm.call<Normalised>(input, shape, weight, bias, eps));
}

Tensor rms_norm(const Tensor& input, IntSpan shape, OptionalTensor weight,
                std::optional<double> eps) {
  Dims dims;
  for (int64_t dim = check_trailing(input, shape); dim < input.dim(); ++dim) dims.push_back(dim);
  PYINTERP_CHECK(!weight || same_shape(weight->shape(), shape), "expected weight to have shape ",
                 shape, ", got ", weight->shape());
  const Tensor x = aten::to(input, real_dtype(input.dtype()));
  const double epsilon = x.dtype() == DType::Float32 ? std::numeric_limits<float>::epsilon()
                                                     : std::numeric_limits<double>::epsilon();
  const Tensor power = aten::add_scalar_(aten::mean_dim(aten::pow_tensor_scalar(x, 2), dims, true),
                                         eps.value_or(epsilon));
  const Tensor y = aten::mul(x, aten::rsqrt(power));
  return aten::to(weight ? aten::mul(y, *weight) : y, input.dtype());
}

}  // namespace

DType check_parameters(const Tensor& input, IntSpan shape,
                       std::initializer_list<std::pair<const char*, OptionalTensor>> parameters) {
  std::optional<DType> dtype;
  for (const auto& [name, tensor] : parameters) {
    if (!tensor) continue;
    check_device(input, tensor, name);
    PYINTERP_CHECK(same_shape(tensor->shape(), shape), "expected ", name, " to have shape ", shape,
                   ", got ", tensor->shape());
    if (!dtype) {
      dtype = tensor->dtype() == real_dtype(input.dtype()) ? tensor->dtype() : input.dtype();
    }
    PYINTERP_CHECK(tensor->dtype() == *dtype, "expected ", name, " to have dtype ", *dtype,
                   ", got ", tensor->dtype());
  }
  return dtype.value_or(input.dtype());
}

PYINTERP_BUILTINS(m) {
  m.kernel(
      "native_layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight, Tensor? bias, "
      "float eps) -> (Tensor, Tensor, Tensor)",
      native_layer_norm);
  m.composite(
      "layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, Tensor? bias=None, "
      "float eps=1e-05, bool cudnn_enable=True) -> Tensor",
      layer_norm);
  m.composite(
      "rms_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, float? eps=None) -> "
      "Tensor",
      rms_norm);
}

}  // namespace pyinterp::nn
