// convolution, and conv1d, conv2d, conv3d and their transposed forms, which call it.
#include <cmath>

#include "kernels/aten.h"
#include "kernels/ops/conv/convolve.h"
#include "kernels/ops/fused.h"
#include "kernels/ops/quantized/int8_weight.h"

namespace pyinterp::nn {
namespace {

/// Makes the window slide over the output of a transposed convolution, to give its input.
void reverse(Window& window, IntSpan output_padding) {
  const Dims extra = per_dimension(output_padding, window.rank, "output_padding", 0);
  for (size_t i = 0; i < window.rank; ++i) {
    Axis& axis = window.used()[i];
    PYINTERP_CHECK(extra[i] < std::max(axis.stride, axis.dilation), "output_padding ",
                   output_padding, " must be less than the stride or the dilation");
    axis.output = axis.input;
    axis.input = axis.start(axis.output - 1) + axis.span() - axis.padding + extra[i];
    PYINTERP_CHECK(axis.input > 0, "padding ", window.sizes(&Axis::padding), " leaves no output");
  }
}

/// Checks the arguments, but for the weight's dtype and device, and makes the output.
/// `output_padding` is given only if it is transposed.
Convolution prepare(const Tensor& input, const Tensor& weight, OptionalTensor bias, IntSpan stride,
                    IntSpan padding, IntSpan dilation, int64_t groups,
                    std::optional<IntSpan> output_padding = {}) {
  check_alike(input, bias, "the bias");
  PYINTERP_CHECK(weight.dim() >= 3 && weight.dim() <= 5 && input.dim() == weight.dim(),
                 "expected an input and a weight that are both 3-D, 4-D or 5-D, got ",
                 input.shape(), " and ", weight.shape());
  PYINTERP_CHECK(groups > 0 && weight.size(0) >= groups && weight.size(0) % groups == 0,
                 "cannot divide a weight of ", weight.shape(), " into ", groups, " groups");
  int64_t inputs = product({weight.size(1), groups}), outputs = weight.size(0);
  if (output_padding) std::swap(inputs, outputs);
  PYINTERP_CHECK(input.size(1) == inputs, "a weight of ", weight.shape(), " with groups=", groups,
                 " needs ", inputs, " input channels, got ", input.shape());
  PYINTERP_CHECK(!bias || same_shape(bias->shape(), Dims{outputs}), "expected a bias of ",
                 Dims{outputs}, ", got ", bias->shape());
  PYINTERP_CHECK(input.size(0) == 0 || (input.numel() > 0 && weight.numel() > 0),
                 "only the batch may be empty, got ", input.shape(), " and ", weight.shape());

  Window window(input.shape().subspan(2), weight.shape().subspan(2), stride, padding, dilation);
  output_padding ? reverse(window, *output_padding) : window.slide();
  const DType dtype = real_dtype(input.dtype());
  const Dims sizes = window.sizes(output_padding ? &Axis::input : &Axis::output);
  return {.window = window,
          .groups = groups,
          .input = to_pixels(input, dtype),
          .weight = weight,
          .out = empty_pixels(input.size(0), sizes, outputs, dtype, input.device()),
          .bias = contiguous_or_none(bias, dtype)};
}

template <Precision P>
Tensor convolution(const Tensor& input, const Tensor& weight, OptionalTensor bias, IntSpan stride,
                   IntSpan padding, IntSpan dilation, bool transposed, IntSpan output_padding,
                   int64_t groups) {
  check_floating(input);
  check_alike(input, weight, "the weight");
  Convolution conv = prepare(input, weight, bias, stride, padding, dilation, groups,
                             transposed ? std::optional(output_padding) : std::nullopt);
  conv.precision = P;
  if (!input.is_meta() && input.numel() > 0)
    transposed ? convolve_transposed(conv) : convolve(conv);
  return from_pixels(conv.out, input.dtype(),
                     has_channels_last(input) || has_channels_last(weight));
}

/// Calls convolution, with a batch of one if the input has none.
Tensor call_convolution(int64_t rank, const Tensor& input, const Tensor& weight,
                        OptionalTensor bias, IntSpan stride, IntSpan padding, IntSpan dilation,
                        bool transposed, IntSpan output_padding, int64_t groups) {
  const bool batched = input.dim() == rank + 2;
  PYINTERP_CHECK(batched || input.dim() == rank + 1, "expected a ", rank + 1, "-D or batched ",
                 rank + 2, "-D input, got ", input.shape());
  const Tensor result =
      aten::convolution(batched ? input : aten::unsqueeze(input, 0), weight, bias, stride, padding,
                        dilation, transposed, output_padding, groups);
  return batched ? result : aten::squeeze(result, 0);
}

template <int Rank>
Tensor conv(const Tensor& input, const Tensor& weight, OptionalTensor bias, IntSpan stride,
            IntSpan padding, IntSpan dilation, int64_t groups) {
  return call_convolution(Rank, input, weight, bias, stride, padding, dilation, false,
                          Dims(Rank, 0), groups);
}

template <int Rank>
Tensor conv_transpose(const Tensor& input, const Tensor& weight, OptionalTensor bias,
                      IntSpan stride, IntSpan padding, IntSpan output_padding, int64_t groups,
                      IntSpan dilation) {
  return call_convolution(Rank, input, weight, bias, stride, padding, dilation, true,
                          output_padding, groups);
}

template <int Rank>
Tensor conv_by_name(const Tensor& input, const Tensor& weight, OptionalTensor bias, IntSpan stride,
                    std::string_view padding, IntSpan dilation, int64_t groups) {
  if (padding == "valid") return conv<Rank>(input, weight, bias, stride, Dims{0}, dilation, groups);
  PYINTERP_CHECK(padding == "same", "padding must be \"valid\" or \"same\", got \"", padding, "\"");
  PYINTERP_CHECK(weight.dim() == Rank + 2, "expected a ", Rank + 2, "-D weight, got ",
                 weight.shape());
  Window window(Dims(Rank, 1), weight.shape().subspan(2), stride, Dims{0}, dilation);
  // An odd total leaves one more for the far side, which a copy of the input has to supply.
  Dims extra;
  bool uneven = false;
  for (Axis& axis : window.used()) {
    PYINTERP_CHECK(axis.stride == 1, "padding=\"same\" needs a stride of 1, got ", stride);
    axis.padding = (axis.span() - 1) / 2;
    extra.insert_at(0, (axis.span() - 1) % 2);
    uneven |= extra[0] != 0;
    extra.insert_at(0, 0);
  }
  return conv<Rank>(uneven ? aten::constant_pad_nd(input, extra) : input, weight, bias, stride,
                    window.sizes(&Axis::padding), dilation, groups);
}

template <int Rank>
void define_convolutions(Builtins& m) {
  const auto list = [](const char* name, int value) {
    std::string text = concat("SymInt[", Rank, "] ", name, "=[", value);
    for (int i = 1; i < Rank; ++i) text += concat(", ", value);
    return text + "], ";
  };
  const std::string head = "(Tensor input, Tensor weight, Tensor? bias=None, " + list("stride", 1);
  const std::string padding = list("padding", 0), dilation = list("dilation", 1);
  const std::string tail = dilation + "SymInt groups=1) -> Tensor";
  m.composite(concat("conv", Rank, "d", head, padding, tail).c_str(), conv<Rank>);
  m.composite(concat("conv", Rank, "d.padding", head, "str padding=\"valid\", ", tail).c_str(),
              conv_by_name<Rank>);
  m.composite(concat("conv_transpose", Rank, Rank == 1 ? "d" : "d.input", head, padding,
                     list("output_padding", 0), "SymInt groups=1, ",
                     dilation.substr(0, dilation.size() - 2), ") -> Tensor")
                  .c_str(),
              conv_transpose<Rank>);
}

/// For a fused path, which leaves it to the operator to say what is wrong, under its own name.
std::optional<Convolution> try_prepare(const Tensor& input, const Tensor& weight,
                                       OptionalTensor bias, IntSpan stride, IntSpan padding,
                                       IntSpan dilation, int64_t groups) {
  try {
    return prepare(input, weight, bias, stride, padding, dilation, groups);
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// Gives the convolution the numbers that native_batch_norm would use. Folding the mean into the
/// bias would save a subtraction, and lose precision when the mean is large beside the deviation.
void add_norm(const BatchNorm& norm, Convolution& conv) {
  const int64_t channels = conv.out.size(-1);
  const Tensor variance = contiguous(*norm.variance);
  const Tensor weight = contiguous_or_none(norm.weight, DType::Float32);
  conv.norm.mean = contiguous(*norm.mean);
  conv.norm.scale = Tensor::empty(Dims{channels}, DType::Float32);
  conv.norm.shift =
      norm.bias ? contiguous(*norm.bias) : Tensor::empty(Dims{channels}, DType::Float32);
  if (!norm.bias) fill(conv.norm.shift, 0);

  const float* variances = variance.data<float>();
  const auto* weights = static_cast<const float*>(address(weight));
  float* scales = conv.norm.scale.mutable_data<float>();
  for (int64_t c = 0; c < channels; ++c) {
    scales[c] = static_cast<float>((weights ? weights[c] : 1) / std::sqrt(variances[c] + norm.eps));
  }
}

}  // namespace

Tensor fused_convolution(const Tensor& input, const Tensor& weight, OptionalTensor bias,
                         IntSpan stride, IntSpan padding, IntSpan dilation, int64_t groups,
                         const BatchNorm& norm, const Epilogue& epilogue, bool channels_last,
                         Precision precision) {
  if (!all_plain_float32({input, weight, bias, norm.weight, norm.bias, norm.mean, norm.variance,
                          epilogue.residual}) ||
      input.numel() == 0 || (norm.mean && !norm.variance) || epilogue.gate) {
    return {};
  }
  std::optional<Convolution> conv =
      try_prepare(input, weight, bias, stride, padding, dilation, groups);
  if (!conv) return {};
  for (const OptionalTensor vector : {norm.weight, norm.bias, norm.mean, norm.variance}) {
    if (vector && !same_shape(vector->shape(), weight.shape().first(1))) return {};
  }
  if (epilogue.residual) {
    if (epilogue.residual->dim() != input.dim()) return {};
    conv->residual = to_pixels(*epilogue.residual, DType::Float32);
    if (!same_shape(conv->residual.shape(), conv->out.shape())) return {};
  }
  if (norm.mean) add_norm(norm, *conv);
  conv->precision = precision;
  conv->activation = epilogue.activation;
  convolve(*conv);
  return from_pixels(conv->out, DType::Float32, channels_last);
}

Tensor int8_convolution(const Tensor& input, const Int8Weight& weight, OptionalTensor bias,
                        IntSpan stride, IntSpan padding, IntSpan dilation, int64_t groups) {
  const Tensor& values = weight.values;
  const bool depthwise = groups > 1 && groups == input.size(1);
  if (!all_plain_float32({input, bias}) || input.numel() == 0 || depthwise) return {};
  if (weight.scales.defined() && weight.scales.numel() != values.size(0)) return {};
  std::optional<Convolution> conv =
      try_prepare(input, values, bias, stride, padding, dilation, groups);
  if (!conv) return {};
  conv->weight_scales = weight.scales;
  conv->input_grid = weight.input_grid;
  convolve(*conv);
  return from_pixels(conv->out, DType::Float32,
                     has_channels_last(input) || has_channels_last(values));
}

PYINTERP_BUILTINS(m) {
  m.kernel(
      "convolution(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, SymInt[] padding, "
      "SymInt[] dilation, bool transposed, SymInt[] output_padding, SymInt groups) -> Tensor",
      convolution<Precision::Full>);
  offer_precision(Precision::Int8, "aten::convolution", make_kernel(convolution<Precision::Int8>));
  offer_precision(Precision::Int4, "aten::convolution", make_kernel(convolution<Precision::Int4>));
  offer_precision(Precision::BFloat16, "aten::convolution",
                  make_kernel(convolution<Precision::BFloat16>));
  define_convolutions<1>(m);
  define_convolutions<2>(m);
  define_convolutions<3>(m);
}

}  // namespace pyinterp::nn
