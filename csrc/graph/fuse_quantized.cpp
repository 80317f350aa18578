// Matmuls whose weight the graph keeps as int8 and converts just before.
//
//   PT2E:     matmul(dequantize(x), dequantize(w)), where either may be reshaped on the way
//   torchao:  mm(x, to(w, float32))
#include "graph/fuse_quantized.h"

#include <algorithm>

#include "kernels/ops/quantized/affine.h"
#include "kernels/ops/quantized/int8_weight.h"
#include "kernels/ops/shape/view_strides.h"

namespace pyinterp::graph {
namespace {

constexpr std::string_view kPerTensor = "quantized_decomposed::dequantize_per_tensor";
constexpr std::string_view kPerTensorChosen = "quantized_decomposed::dequantize_per_tensor.tensor";
constexpr std::string_view kPerChannel = "quantized_decomposed::dequantize_per_channel";

/// Null unless the operand is a CPU tensor with no subclass.
const Tensor* plain_tensor(const Operand& operand, const Frame& frame) {
  const Value& value = value_of(operand, frame);
  if (!value.is_tensor()) return nullptr;
  const Tensor& tensor = value.to_tensor();
  return tensor.device() == Device::CPU && !tensor.subclass() ? &tensor : nullptr;
}

/// A number, or a tensor that holds one.
std::optional<double> one_number(const Operand& operand, const Frame& frame) {
  const Value& value = value_of(operand, frame);
  if (value.is_number()) return value.to_scalar().to<double>();
  const Tensor* tensor = plain_tensor(operand, frame);
  if (!tensor || tensor->numel() != 1) return std::nullopt;
  return tensor->item().to<double>();
}

/// The integers that a dequantize node reads, if it makes float32 of them and they are as it says.
const Tensor* integers_of(const Node& node, const Frame& frame) {
  const Tensor* integers = plain_tensor(node.args[0], frame);
  const Value& dtype = value_of(node.args[node.args.size() - 2], frame);
  const Value& out_dtype = value_of(node.args.back(), frame);
  const bool to_float32 = out_dtype.is_none() || out_dtype == Value(DType::Float32);
  return integers && to_float32 && dtype == Value(integers->dtype()) ? integers : nullptr;
}

bool holds_only_zeros(const Operand& operand, const Frame& frame) {
  if (value_of(operand, frame).is_none() || one_number(operand, frame) == 0) return true;
  const Tensor* tensor = plain_tensor(operand, frame);
  if (!tensor) return false;
  const Tensor zeros = contiguous(*tensor, DType::Int64);
  return std::ranges::count(std::span(zeros.data<int64_t>(), zeros.numel()), 0) == zeros.numel();
}

struct QuantizedMatmul {
  const Node* matmul = nullptr;
  /// The node that converts the weight, and whether a permute follows it.
  const Node* weight = nullptr;
  bool transposed = false;
  /// The input, or else the node that dequantises it and the view that may follow that.
  const Operand* input = nullptr;
  const Node *dequantize = nullptr, *view = nullptr;
  const Operand* bias = nullptr;

  bool convolves() const { return matmul->is("aten::conv2d") || matmul->is("aten::convolution"); }
  bool takes_matrix() const { return matmul->is("aten::mm") || matmul->is("aten::addmm"); }
  /// Whether the weight's first dimension is that of the output channels.
  bool channels_first() const { return !takes_matrix() || transposed; }

  Tensor operator()(const Frame& frame) const {
    std::optional<nn::Int8Weight> w = evaluate_weight(frame);
    const Tensor x = w ? evaluate_input(frame, w->input_grid) : Tensor();
    if (!x.defined() || (takes_matrix() && x.dim() != 2)) return {};
    OptionalTensor b;
    if (bias) {
      const Value& value = value_of(*bias, frame);
      if (!value.is_tensor() && !value.is_none()) return {};
      b = value.to_optional_tensor();
    }
    if (!convolves()) {
      return nn::int8_linear(
          x, *w, channels_first() ? nn::WeightOrder::Linear : nn::WeightOrder::Addmm, b);
    }
    const std::vector<Operand>& args = matmul->args;
    if (x.dim() != 4) return {};
    return nn::int8_convolution(x, *w, b, args[3].value.to_ints(), args[4].value.to_ints(),
                                args[5].value.to_ints(), args.back().value.to_int());
  }

  std::optional<nn::Int8Weight> evaluate_weight(const Frame& frame) const {
    const bool scaled = weight->is(kPerTensor) || weight->is(kPerChannel);
    const Tensor* values =
        scaled ? integers_of(*weight, frame) : plain_tensor(weight->args[0], frame);
    if (!values || values->dtype() != DType::Int8 || values->dim() < 2) return std::nullopt;
    if (!scaled) return nn::Int8Weight{*values};
    if (!holds_only_zeros(weight->args[2], frame)) return std::nullopt;

    const int64_t axis = channels_first() ? 0 : 1;
    if (weight->is(kPerChannel)) {
      const Tensor* scales = plain_tensor(weight->args[1], frame);
      if (!scales || !is_number(weight->args[3], axis)) return std::nullopt;
      return nn::Int8Weight{*values, contiguous(*scales, DType::Float32)};
    }
    const std::optional<double> scale = one_number(weight->args[1], frame);
    if (!scale) return std::nullopt;
    const Tensor scales = Tensor::empty(Dims{values->size(axis)}, DType::Float32);
    fill(scales, *scale);
    return nn::Int8Weight{*values, scales};
  }

  /// Sets `grid` if the input comes from bytes.
  Tensor evaluate_input(const Frame& frame, std::optional<nn::Grid>& grid) const {
    if (!dequantize) {
      const Tensor* x = plain_tensor(*input, frame);
      return x ? *x : Tensor();
    }
    const Tensor* bytes = integers_of(*dequantize, frame);
    const std::optional<double> scale = one_number(dequantize->args[1], frame);
    const std::optional<double> zero = one_number(dequantize->args[2], frame);
    if (!bytes || !is_integer(bytes->dtype()) || item_size(bytes->dtype()) != 1 || !scale || !zero)
      return {};
    const double signed_zero = bytes->dtype() == DType::UInt8 ? *zero - 128 : *zero;
    const bool ordinary =
        *scale > 1e-30 && *scale < 1e30 && signed_zero >= -128 && signed_zero <= 127;
    if (!ordinary) return {};

    grid = nn::Grid{static_cast<float>(*scale), static_cast<int32_t>(signed_zero)};
    const Tensor x =
        nn::dequantize(*bytes, nn::Affine::per_tensor(*bytes, *scale, static_cast<int64_t>(*zero)));
    if (!view) return x;
    const Type& type = view->target->builtin->schema().arguments[1].type;
    const Dims shape = infer_shape(view->args[1].evaluate(frame, type).to_ints(), x.numel());
    return x.is_contiguous() ? nn::viewed(x, shape) : Tensor();
  }
};

const Node* take_any(PatternMatch& pattern, const Operand& operand,
                     std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (const Node* node = pattern.take(operand, name)) return node;
  }
  return nullptr;
}

/// Whether a `to` or `_to_copy` asks for float32 and nothing else.
bool only_converts_to_float32(const Node& node) {
  const auto is_default = [](const Operand& arg) {
    return arg.is_literal() && (arg.value.is_none() || arg.value == Value(false));
  };
  return node.args[1].is_literal() && node.args[1].value == Value(DType::Float32) &&
         std::all_of(node.args.begin() + 2, node.args.end(), is_default);
}

bool take_weight(PatternMatch& pattern, const Operand& operand, QuantizedMatmul& found) {
  const Node* permute = found.takes_matrix() ? pattern.take(operand, "aten::permute") : nullptr;
  if (permute && permute->args[1].value != Value(IntSpan(Dims{1, 0}))) return false;
  found.transposed = permute != nullptr;
  const Operand& converted = permute ? permute->args[0] : operand;
  found.weight = take_any(pattern, converted, {kPerChannel, kPerTensor});
  if (found.weight) return true;
  found.weight = take_any(pattern, converted, {"aten::to.dtype", "aten::_to_copy"});
  return found.weight && only_converts_to_float32(*found.weight);
}

bool take_input(PatternMatch& pattern, QuantizedMatmul& found) {
  found.view = pattern.take(*found.input, "aten::view");
  const Operand& source = found.view ? found.view->args[0] : *found.input;
  found.dequantize = take_any(pattern, source, {kPerTensor, kPerTensorChosen});
  return found.dequantize != nullptr;
}

}  // namespace

std::optional<Match> match_quantized_matmul(const Graph& graph, const Uses& uses,
                                            const Node& last) {
  QuantizedMatmul found{.matmul = &last};
  const std::vector<Operand>& args = last.args;
  const Operand* weight = nullptr;
  if (last.is("aten::addmm")) {
    if (!is_number(args[3], 1) || !is_number(args[4], 1)) return std::nullopt;
    found.bias = &args[0];
    found.input = &args[1];
    weight = &args[2];
  } else if (last.is("aten::mm") || last.is("aten::linear") || found.convolves()) {
    found.input = &args[0];
    weight = &args[1];
    found.bias = last.is("aten::mm") ? nullptr : &args[2];
  } else {
    return std::nullopt;
  }
  if (found.convolves()) {
    if (!std::all_of(args.begin() + 3, args.end(), std::mem_fn(&Operand::is_literal)))
      return std::nullopt;
    if (last.is("aten::convolution") && args[6].value.to_bool()) return std::nullopt;
  }

  PatternMatch pattern(graph, uses, last);
  if (!take_weight(pattern, *weight, found)) return std::nullopt;
  PatternMatch with_input = pattern;
  if (QuantizedMatmul both = found;
      take_input(with_input, both) && with_input.reads_from_outside({found.bias})) {
    if (std::optional<Match> match = with_input.finish(both)) return match;
  }
  return pattern.reads_from_outside({found.input, found.bias}) ? pattern.finish(found)
                                                               : std::nullopt;
}

}  // namespace pyinterp::graph
