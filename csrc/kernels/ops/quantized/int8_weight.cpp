// Products with an int8 weight: _int_mm, _weight_int8pack_mm, and the fused linear.
#include "kernels/ops/quantized/int8_weight.h"

#include "kernels/ops/linalg/multiplier.h"
#include "kernels/ops/nn_common.h"

namespace pyinterp::nn {
namespace {

/// Writes `input @ values * scales + bias`, for `values` of (k, n).
void multiply_into(const Tensor& out, const Tensor& input, const Int8Weight& weight,
                   const Tensor& bias) {
  if (out.is_meta() || out.numel() == 0) return;
  const Tensor& values = weight.values;
  const int64_t k = values.size(0), n = values.size(1);
  if (k == 0) return fill(out, 0);
  const Tensor rows = contiguous(input, DType::Float32);
  const Gemm gemm{.dtype = DType::Float32,
                  .m = out.numel() / n,
                  .n = n,
                  .k = k,
                  .a = {rows.data(), k, 1},
                  .b = right_matrix(values, 0, values.stride(0), values.stride(1)),
                  .c = output_address(out),
                  .c_stride = n,
                  .scale = address(weight.scales),
                  .bias = address(bias)};
  const ReleaseGil unlocked(product({out.numel(), k}) / 8);
  const Multiplier multiplier(gemm, values, Precision::Full, weight.input_grid);
  multiplier(gemm);
}

Tensor int_mm(const Tensor& a, const Tensor& b) {
  PYINTERP_CHECK(a.dim() == 2 && b.dim() == 2 && a.size(1) == b.size(0), "cannot multiply ",
                 a.shape(), " by ", b.shape(), ": expected (m, k) and (k, n)");
  PYINTERP_CHECK(
      (a.dtype() == DType::Int8 || a.dtype() == DType::UInt8) && b.dtype() == DType::Int8,
      "expected int8 or uint8 by int8, got ", a.dtype(), " and ", b.dtype());
  check_device(a, b, "the second operand");
  const Tensor out = Tensor::empty(Dims{a.size(0), b.size(1)}, DType::Int32, a.device());
  const Grid grid{.zero = a.dtype() == DType::UInt8 ? -128 : 0, .integer_result = true};
  multiply_into(out, a, {b, {}, grid}, {});
  return out;
}

Tensor weight_int8pack_mm(const Tensor& x, const Tensor& weight, const Tensor& scales) {
  PYINTERP_CHECK(x.dim() == 2 && weight.dim() == 2 && x.size(1) == weight.size(1) &&
                     same_shape(scales.shape(), weight.shape().first(1)),
                 "expected (m, k), (n, k) and (n), got ", x.shape(), ", ", weight.shape(), " and ",
                 scales.shape());
  PYINTERP_CHECK(real_dtype(x.dtype()) == DType::Float32 && weight.dtype() == DType::Int8,
                 "expected float32 or a half type by int8, got ", x.dtype(), " and ",
                 weight.dtype());
  check_device(x, weight, "the weight");
  check_alike(x, scales, "the scales");
  const Tensor out = Tensor::empty(Dims{x.size(0), weight.size(0)}, DType::Float32, x.device());
  multiply_into(out, x, {moved_dim(weight, 0, 1), contiguous(scales, DType::Float32)}, {});
  return cast(out, x.dtype());
}

}  // namespace

Tensor int8_linear(const Tensor& input, const Int8Weight& weight, WeightOrder order,
                   OptionalTensor bias) {
  if (!all_plain_float32({input, bias}) || input.dim() == 0 || input.numel() == 0 ||
      weight.values.dim() != 2) {
    return {};
  }
  Int8Weight right = weight;
  if (order == WeightOrder::Linear) right.values = moved_dim(weight.values, 0, 1);
  const Dims columns{right.values.size(1)};
  if (input.size(-1) != right.values.size(0) || (bias && !same_shape(bias->shape(), columns)))
    return {};
  if (weight.scales.defined() && weight.scales.numel() != columns[0]) return {};

  Dims shape = input.shape();
  shape.back() = columns[0];
  const Tensor out = Tensor::empty(shape, DType::Float32);
  multiply_into(out, input, right, contiguous_or_none(bias, DType::Float32));
  return out;
}

PYINTERP_BUILTINS(m) {
  m.kernel("_int_mm(Tensor self, Tensor mat2) -> Tensor", int_mm);
  m.kernel("_weight_int8pack_mm(Tensor self, Tensor mat2, Tensor scales) -> Tensor",
           weight_int8pack_mm);
}

}  // namespace pyinterp::nn
