// A matmul with its bias, then a residual addition and an activation.
#include "graph/matmul.h"
#include "graph/weights.h"
#include "kernels/ops/shape/view_strides.h"

namespace pyinterp::graph {
namespace {

// Decomposition turns linear into a transpose of the weight and a matmul.
const Node* take_transpose(Chain& chain) {
  const Node* node = chain.peek({"aten::t", "aten::permute"});
  if (!node || !node->args[0].is_slot()) return nullptr;
  const bool is_computed = chain.uses().producer[node->args[0].slot] != nullptr;
  if (is_computed) return nullptr;
  if (node->is("aten::permute") && node->args[1].value != Value(IntSpan(Dims{1, 0}))) {
    return nullptr;
  }
  return chain.take() ? node : nullptr;
}

std::optional<Matmul> take_matmul(Chain& chain) {
  Matmul matmul;
  if (const Node* linear = chain.peek({"aten::linear"})) {
    if (!chain.take()) return std::nullopt;
    matmul.node = linear;
    matmul.input = &linear->args[0];
    matmul.weight = &linear->args[1];
    matmul.bias = &linear->args[2];
    return matmul;
  }

  matmul.transpose = take_transpose(chain);
  const Node* node = chain.peek({"aten::addmm", "aten::mm"});
  if (!node) return std::nullopt;
  size_t input_position = 0;
  if (node->is("aten::addmm")) {
    const bool unscaled = is_number(node->args[3], 1) && is_number(node->args[4], 1);
    if (!unscaled) return std::nullopt;
    matmul.bias = &node->args[0];
    input_position = 1;
  }
  const size_t weight_position = input_position + 1;
  matmul.node = node;
  matmul.takes_matrix = true;
  matmul.input = &node->args[input_position];
  if (matmul.transpose) {
    if (!chain.follow({"aten::addmm", "aten::mm"}, weight_position)) return std::nullopt;
    matmul.weight = &matmul.transpose->args[0];
  } else {
    matmul.weight = &node->args[weight_position];
    matmul.order = nn::WeightOrder::Addmm;
  }
  if (!chain.take()) return std::nullopt;
  return matmul;
}

// Dropout in evaluation does nothing, and decomposes to a clone.
bool take_no_op(Chain& chain) {
  const Node* node = chain.follow({"aten::dropout", "aten::clone"});
  if (!node || !node->args.back().is_literal()) return false;
  const Value& last = node->args.back().value;
  if (node->is("aten::clone")) return last.is_none() && chain.take();
  const Value& p = node->args[1].value;
  const bool valid = p.is_number() && p.to_double() >= 0 && p.to_double() <= 1;
  return valid && last == Value(false) && chain.take();
}

Fusion fusion_for(const Matmul& matmul, const Chain& chain) {
  Fusion fusion = chain.fusion(nullptr);
  fusion.matmul = std::make_shared<Matmul>(matmul);
  return fusion;
}

// A view that only regroups the matmul's rows can be made of the input instead.
Tensor regroup_rows(const Node& view, const Tensor& x, int64_t columns, const Frame& frame) {
  if (x.dim() == 0 || x.numel() == 0 || x.subclass()) return {};
  const Type& type = view.target->builtin->schema().arguments[1].type;
  const int64_t elements = checked_numel(Dims{x.numel() / x.size(-1), columns});
  Dims shape = infer_shape(view.args[1].evaluate(frame, type).to_ints(), elements);
  if (shape.empty() || shape.back() != columns || columns == 0) return {};
  shape.back() = x.size(-1);
  const std::optional<Dims> strides = view_strides(x, shape);
  return strides ? x.as_strided(shape, *strides, x.storage_offset()) : Tensor();
}

}  // namespace

std::optional<ReadyMatmul> Matmul::prepare(const Frame& frame, nn::Precision precision) const {
  const Value& x = value_of(*input, frame);
  const Value& w = value_of(*weight, frame);
  const std::optional<nn::Epilogue> epilogue = epilogue_nodes.evaluate(frame);
  if (!x.is_tensor() || !w.is_tensor() || !epilogue) return std::nullopt;
  if (w.to_tensor().dim() != 2 || (takes_matrix && x.to_tensor().dim() != 2)) return std::nullopt;

  ReadyMatmul ready{{x.to_tensor(), {}, *epilogue}, &w.to_tensor(), order, precision};
  if (bias) {
    const Value& b = value_of(*bias, frame);
    const bool is_omitted = b.is_none() && !takes_matrix;
    if (!b.is_tensor() && !is_omitted) return std::nullopt;
    ready.call.bias = b.to_optional_tensor();
  }
  if (view) {
    const int64_t columns = w.to_tensor().size(order == nn::WeightOrder::Linear ? 0 : 1);
    ready.call.input = regroup_rows(*view, x.to_tensor(), columns, frame);
    if (!ready.call.input.defined()) return std::nullopt;
  }
  if (!nn::fits_linear(ready.call, *ready.weight, order)) return std::nullopt;
  return ready;
}

bool ReadyMatmul::stacks_with(const ReadyMatmul& other) const {
  if (order != other.order || precision != other.precision) return false;
  const Tensor& a = *weight;
  const Tensor& b = *other.weight;
  if (a.is_same(b)) return true;
  return &a.storage() == &b.storage() && is_same_view(a, b);
}

std::vector<Fusion> match_linear(Chain chain) {
  std::optional<Matmul> matmul = take_matmul(chain);
  if (!matmul) return {};
  std::vector<Fusion> fusions{fusion_for(*matmul, chain)};
  matmul->is_bare = false;
  if (const Node* view = chain.follow({"aten::view"}); view && chain.take()) matmul->view = view;
  while (take_no_op(chain)) {
  }
  while (matmul->epilogue_nodes.extend(chain)) fusions.push_back(fusion_for(*matmul, chain));
  return fusions;
}

}  // namespace pyinterp::graph
