// A matrix product with its bias, then a residual addition and an activation.
#include "graph/chain.h"
#include "kernels/ops/shape/view_strides.h"

namespace pyinterp::graph {
namespace {

struct Product {
  const Operand* input;
  const Operand* weight;
  const Operand* bias;
  nn::WeightOrder order;
  bool takes_matrix;  ///< addmm and mm refuse any other rank.
  const Node* view = nullptr;
  Tail tail = {};

  Tensor operator()(const Frame& frame) const {
    const Value &x = value_of(*input, frame), &w = value_of(*weight, frame);
    const std::optional<nn::Epilogue> epilogue = tail.evaluate(frame);
    if (!x.is_tensor() || !w.is_tensor() || !epilogue) return {};
    if (w.to_tensor().dim() != 2 || (takes_matrix && x.to_tensor().dim() != 2)) return {};
    OptionalTensor b;
    if (bias) {
      const Value& value = value_of(*bias, frame);
      if (!value.is_tensor() && (takes_matrix || !value.is_none())) return {};
      b = value.to_optional_tensor();
    }
    if (!view) return nn::fused_linear(x.to_tensor(), w.to_tensor(), order, b, *epilogue);
    const Tensor rows = regroup_rows(x.to_tensor(), w.to_tensor(), frame);
    return rows.defined() ? nn::fused_linear(rows, w.to_tensor(), order, b, *epilogue) : Tensor();
  }

  // A view that only regroups the product's rows can be made of the input instead.
  Tensor regroup_rows(const Tensor& x, const Tensor& w, const Frame& frame) const {
    if (x.dim() == 0 || x.numel() == 0 || x.subclass()) return {};
    const int64_t columns = w.size(order == nn::WeightOrder::Linear ? 0 : 1);
    const Type& type = view->target->builtin->schema().arguments[1].type;
    const int64_t elements = checked_numel(Dims{x.numel() / x.size(-1), columns});
    Dims shape = infer_shape(view->args[1].evaluate(frame, type).to_ints(), elements);
    if (shape.empty() || shape.back() != columns || columns == 0) return {};
    shape.back() = x.size(-1);
    const std::optional<Dims> strides = view_strides(x, shape);
    return strides ? x.as_strided(shape, *strides, x.storage_offset()) : Tensor();
  }
};

// Decomposition turns linear into a transpose of the weight and a product.
const Operand* take_transposed_weight(Chain& chain) {
  const Node* node = chain.peek({"aten::t", "aten::permute"});
  if (!node || !node->args[0].value.is_tensor()) return nullptr;
  if (node->is("aten::permute") && node->args[1].value != Value(IntSpan(Dims{1, 0})))
    return nullptr;
  return chain.take() ? &node->args[0] : nullptr;
}

std::optional<Product> take_product(Chain& chain) {
  using enum nn::WeightOrder;
  if (const Node* node = chain.peek({"aten::linear"}); node && chain.take()) {
    return Product{&node->args[0], &node->args[1], &node->args[2], Linear, false};
  }
  const Operand* transposed = take_transposed_weight(chain);
  const Node* node = chain.peek({"aten::addmm", "aten::mm"});
  if (!node) return std::nullopt;
  const bool biased = node->is("aten::addmm");
  if (biased && !(is_number(node->args[3], 1) && is_number(node->args[4], 1))) return std::nullopt;
  if (transposed && !chain.follow({"aten::addmm", "aten::mm"}, biased + 1)) return std::nullopt;
  if (!chain.take()) return std::nullopt;
  return Product{&node->args[biased], transposed ? transposed : &node->args[biased + 1],
                 biased ? &node->args[0] : nullptr, transposed ? Linear : Addmm, true};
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

}  // namespace

std::vector<Shortcut> match_linear(Chain chain) {
  std::optional<Product> product = take_product(chain);
  if (!product) return {};
  std::vector<Shortcut> shortcuts{chain.shortcut(*product)};
  if (const Node* view = chain.follow({"aten::view"}); view && chain.take()) product->view = view;
  while (take_no_op(chain)) {
  }
  while (product->tail.extend(chain)) shortcuts.push_back(chain.shortcut(*product));
  return shortcuts;
}

}  // namespace pyinterp::graph
