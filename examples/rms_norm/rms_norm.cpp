// RMS normalisation in one pass over each row.
#include <pyinterp/library.h>

#include <cmath>

using pyinterp::DType;
using pyinterp::Tensor;

Tensor rms_norm(const Tensor& input, const Tensor& weight, double eps) {
  PYINTERP_CHECK_AS(Type, input.dtype() == DType::Float32 && weight.dtype() == DType::Float32,
                    "takes float32 tensors, not ", input.dtype(), " and ", weight.dtype());
  PYINTERP_CHECK_AS(Value, weight.dim() == 1 && input.dim() > 0 && input.size(-1) == weight.size(0),
                    "cannot scale rows of ", input.shape(), " by ", weight.shape());
  static const pyinterp::Op contiguous("aten::contiguous");
  const Tensor rows = contiguous(input), scales = contiguous(weight);
  const Tensor result = Tensor::empty(input.shape(), DType::Float32);

  const int64_t width = weight.size(0);
  const float* scale = scales.data<float>();
  for (int64_t start = 0; start < rows.numel(); start += width) {
    const float* in = rows.data<float>() + start;
    float* out = result.mutable_data<float>() + start;
    double squares = 0;
    for (int64_t i = 0; i < width; ++i) squares += in[i] * in[i];
    const auto factor = static_cast<float>(1 / std::sqrt(squares / width + eps));
    for (int64_t i = 0; i < width; ++i) out[i] = in[i] * factor * scale[i];
  }
  return result;
}

PYINTERP_LIBRARY(mine, m) { m.def("rms_norm(Tensor input, Tensor weight, float eps) -> Tensor"); }
PYINTERP_LIBRARY_IMPL(mine, CPU, m) { m.impl("rms_norm", rms_norm); }
