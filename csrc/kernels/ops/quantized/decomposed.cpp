// The quantized_decomposed operators, which PT2E quantisation leaves in a graph.
#include <algorithm>
#include <cmath>

#include "kernels/ops/quantized/affine.h"

namespace pyinterp::nn {
namespace {

using OutDType = std::optional<DType>;

Tensor dequantize_checked(const Tensor& input, const Affine& affine, DType dtype, OutDType out) {
  PYINTERP_CHECK(input.dtype() == dtype, "expected an input of ", dtype, ", got ", input.dtype());
  return dequantize(input, affine, out.value_or(DType::Float32));
}

/// For operators that have a scale for each `run` elements, and `count` of them.
Affine listed(const Tensor& scales, OptionalTensor zeros, int64_t count, int64_t run) {
  PYINTERP_CHECK(scales.numel() == count, "expected ", count, " scales, got ", scales.shape());
  return {scales, zeros ? *zeros : Tensor(), run};
}

Affine per_tensor(const Tensor& input, const Tensor& scale, const Tensor& zero) {
  return listed(scale, zero, 1, input.numel());
}

Affine per_channel(const Tensor& input, const Tensor& scales, OptionalTensor zeros, int64_t axis) {
  const int64_t channels = input.size(axis);
  const int64_t run = product(input.shape().subspan(wrap_dim(axis, input.dim()) + 1));
  return listed(scales, zeros, channels, run);
}

Affine per_group(const Tensor& input, const Tensor& scales, OptionalTensor zeros, int64_t size) {
  size = std::min(size, input.size(-1));
  PYINTERP_CHECK(size > 0 && input.size(-1) % size == 0, "cannot divide the rows of ",
                 input.shape(), " into groups of ", size);
  return listed(scales, zeros, input.numel() / size, size);
}

Affine per_token(const Tensor& input, const Tensor& scales, const Tensor& zeros) {
  return per_group(input, scales, zeros, input.size(-1));
}

template <Mapping M>
std::tuple<Tensor, Tensor> choose_qparams(const Tensor& input, int64_t lowest, int64_t highest,
                                          double eps, DType dtype) {
  const IntegerRange range = integer_range(dtype, lowest, highest);
  return choose_for_runs(input, input.numel(), Dims{1}, DType::Float64, DType::Int64,
                         [&](Extent extent) {
                           Choice choice = choose_affine(extent, M, range, static_cast<float>(eps));
                           if (M == Mapping::Symmetric)
                             choice.zero = dtype == DType::UInt8 ? 128 : 0;
                           return choice;
                         });
}

Dims token_shape(const Tensor& input, DType dtype) {
  PYINTERP_CHECK_AS(NotImplemented, dtype == DType::Int8, "tokens are quantised to int8, got ",
                    dtype);
  PYINTERP_CHECK(input.dim() > 0, "expected at least one dimension");
  Dims shape = input.shape();
  shape.back() = 1;
  return shape;
}

std::tuple<Tensor, Tensor> choose_per_token(const Tensor& input, DType dtype) {
  const Dims shape = token_shape(input, dtype);
  const DType out = input.dtype() == DType::Float16 ? DType::Float32 : input.dtype();
  return choose_for_runs(input, input.size(-1), shape, out, out, [](Extent extent) {
    return Choice{std::max({-extent.least, extent.greatest, 1e-5f}) / 127, 0};
  });
}

std::tuple<Tensor, Tensor> choose_per_token_asymmetric(const Tensor& input, DType dtype) {
  const Dims shape = token_shape(input, dtype);
  return choose_for_runs(
      input, input.size(-1), shape, DType::Float64, DType::Int64, [](Extent extent) {
        const float scale = std::max((extent.greatest - extent.least) / 255, 0x1p-23f);
        const float least = extent.least / scale, greatest = extent.greatest / scale;
        const float zero = (least - 128) + (greatest + 127) > 0 ? -128 - least : 127 - greatest;
        return Choice{scale, std::nearbyint(std::clamp(zero, -128.f, 127.f))};
      });
}

int64_t number(const Tensor& tensor) { return tensor.item().to<int64_t>(); }

}  // namespace

PYINTERP_BUILTINS(m) {
  const auto define = [&](const char* name, const std::string& arguments, auto kernel,
                          const char* results = "Tensor", int line = __builtin_LINE()) {
    const std::string schema =
        concat("quantized_decomposed::", name, "(Tensor input, ", arguments, ") -> ", results);
    m.kernel(schema.c_str(), kernel, line);
  };
  using T = const Tensor&;
  using I = int64_t;
  const std::string limits = "int quant_min, int quant_max, ScalarType dtype";
  const std::string tensor_limits = "Tensor quant_min, Tensor quant_max, ScalarType dtype";
  const std::string numbers = "float scale, int zero_point, ",
                    one = "Tensor scale, Tensor zero_point, ";
  const std::string many = "Tensor scales, Tensor zero_points, ";
  const std::string optional = "Tensor scales, Tensor? zero_points, ";
  const std::string out = ", *, ScalarType? out_dtype=None";

  define("quantize_per_tensor", numbers + limits,
         [](T x, double scale, I zero, I low, I high, DType dtype) {
           return quantize(x, Affine::per_tensor(x, scale, zero), integer_range(dtype, low, high),
                           dtype);
         });
  define("quantize_per_tensor.tensor", one + limits,
         [](T x, T scale, T zero, I low, I high, DType dtype) {
           return quantize(x, per_tensor(x, scale, zero), integer_range(dtype, low, high), dtype);
         });
  define("quantize_per_tensor.tensor2", one + tensor_limits,
         [](T x, T scale, T zero, T low, T high, DType dtype) {
           const IntegerRange range =
               x.is_meta() ? integer_range(dtype) : integer_range(dtype, number(low), number(high));
           return quantize(x, per_tensor(x, scale, zero), range, dtype);
         });
  define("quantize_per_channel", many + "int axis, " + limits,
         [](T x, T scales, T zeros, I axis, I low, I high, DType dtype) {
           return quantize(x, per_channel(x, scales, zeros, axis), integer_range(dtype, low, high),
                           dtype);
         });
  define("quantize_per_token", many + limits,
         [](T x, T scales, T zeros, I low, I high, DType dtype) {
           return quantize(x, per_token(x, scales, zeros), integer_range(dtype, low, high), dtype,
                           AddZero::BeforeRounding);
         });
  define("quantize_per_channel_group", many + limits + ", int group_size",
         [](T x, T scales, T zeros, I low, I high, DType dtype, I size) {
           return quantize(x, per_group(x, scales, zeros, size), integer_range(dtype, low, high),
                           dtype, AddZero::BeforeRounding);
         });

  define("dequantize_per_tensor", numbers + limits + out,
         [](T x, double scale, I zero, I, I, DType dtype, OutDType to) {
           return dequantize_checked(x, Affine::per_tensor(x, scale, zero), dtype, to);
         });
  define("dequantize_per_tensor.tensor", one + limits + out,
         [](T x, T scale, T zero, I, I, DType dtype, OutDType to) {
           return dequantize_checked(x, per_tensor(x, scale, zero), dtype, to);
         });
  define("dequantize_per_tensor.tensor2", one + tensor_limits + out,
         [](T x, T scale, T zero, T, T, DType dtype, OutDType to) {
           return dequantize_checked(x, per_tensor(x, scale, zero), dtype, to);
         });
  define("dequantize_per_channel", optional + "int axis, " + limits + out,
         [](T x, T scales, OptionalTensor zeros, I axis, I, I, DType dtype, OutDType to) {
           return dequantize_checked(x, per_channel(x, scales, zeros, axis), dtype, to);
         });
  define("dequantize_per_token", many + limits + ", ScalarType output_dtype",
         [](T x, T scales, T zeros, I, I, DType, DType to) {
           return dequantize(x, per_token(x, scales, zeros), to);
         });
  define("dequantize_per_channel_group",
         optional + limits + ", int group_size, ScalarType output_dtype",
         [](T x, T scales, OptionalTensor zeros, I, I, DType, I size, DType to) {
           return dequantize(x, per_group(x, scales, zeros, size), to);
         });

  const char* pair = "(Tensor, Tensor)";
  const char* choice = "int quant_min, int quant_max, float eps, ScalarType dtype";
  define("choose_qparams.tensor", choice, choose_qparams<Mapping::Asymmetric>, pair);
  define("choose_qparams_symmetric.tensor", choice, choose_qparams<Mapping::Symmetric>, pair);
  define("choose_qparams_per_token", "ScalarType dtype", choose_per_token, pair);
  define("choose_qparams_per_token_asymmetric", "ScalarType dtype", choose_per_token_asymmetric,
         pair);
  define("_choose_qparams_per_token_asymmetric_impl", "ScalarType dtype",
         choose_per_token_asymmetric, pair);
}

}  // namespace pyinterp::nn
