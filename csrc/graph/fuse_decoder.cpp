// What decoders spell out: RMS norm, rotary embedding, and attention over repeated heads.
#include "graph/pattern_match.h"
#include "graph/weights.h"
#include "kernels/ops/attention/decoder.h"

namespace pyinterp::graph {
namespace {

/// Null unless the operand holds a tensor.
const Tensor* tensor_in(const Operand& operand, const Frame& frame) {
  const Value& value = value_of(operand, frame);
  return value.is_tensor() ? &value.to_tensor() : nullptr;
}

bool same_slot(const Operand& a, const Operand& b) { return a.is_slot() && b.is_slot(a.slot); }

struct RmsNorm {
  const Operand *x = nullptr, *weight = nullptr;
  double eps = 0;
  DType dtype = DType::Float32;

  Tensor operator()(const Frame& frame) const {
    const Tensor* input = tensor_in(*x, frame);
    const Tensor* factors = weight ? tensor_in(*weight, frame) : nullptr;
    if (!input || (weight && !factors)) return {};
    return nn::fused_rms_norm(*input, eps, dtype, factors ? *factors : OptionalTensor());
  }
};

/// `x * rsqrt(mean(x ** 2, -1, keepdim=True) + eps)`, which ends at `product`.
bool take_normalisation(PatternMatch& pattern, const Node& product, RmsNorm& norm) {
  const Node* rsqrt = pattern.take(product.args[1], "aten::rsqrt");
  const Node* add = rsqrt ? pattern.take(rsqrt->args[0], "aten::add.Tensor", 2, 1) : nullptr;
  const Node* mean = add ? pattern.take(add->args[0], "aten::mean.dim", 2, 1) : nullptr;
  const Node* square =
      mean ? pattern.take(mean->args[0], "aten::pow.Tensor_Scalar", 1, 2) : nullptr;
  if (!square || !same_slot(square->args[0], product.args[0])) return false;
  const bool over_last = mean->args[1].value == Value(IntSpan(Dims{-1}));
  const bool keeps_dtype = mean->args[3].is_literal() && mean->args[3].value.is_none();
  const std::optional<double> eps = number_in(add->args[1]);
  if (!over_last || !keeps_dtype || !eps) return false;
  norm.x = &product.args[0];
  norm.eps = *eps;
  pattern.vouch_for_float32(product);
  return true;
}

/// The same, then a cast if there is one, then a product with the weight on side `weight_side`.
bool take_weighted_normalisation(PatternMatch& pattern, const Node& last, size_t weight_side,
                                 RmsNorm& norm) {
  const Operand* normalised = &last.args[1 - weight_side];
  if (const Node* cast = pattern.take(*normalised, "aten::to.dtype")) {
    const bool keeps_format = cast->args[4].is_literal() && cast->args[4].value.is_none();
    if (cast->args[1].value.tag() != Value::Tag::DType || !keeps_format) return false;
    norm.dtype = cast->args[1].value.to_dtype();
    normalised = &cast->args[0];
  }
  norm.weight = &last.args[weight_side];
  const Node* product = pattern.take(*normalised, "aten::mul.Tensor");
  return product && take_normalisation(pattern, *product, norm);
}

struct Rotary {
  const Operand *x, *cos, *sin;
  int64_t half;

  Tensor operator()(const Frame& frame) const {
    const Tensor *input = tensor_in(*x, frame), *cosines = tensor_in(*cos, frame);
    const Tensor* sines = tensor_in(*sin, frame);
    if (!input || !cosines || !sines) return {};
    return nn::fused_rotary(*input, *cosines, *sines, half);
  }
};

bool is_last_of_four(const Operand& dim) { return is_number(dim, 3) || is_number(dim, -1); }

/// A slice of the last dimension of `x`, with a step of 1.
const Node* take_slice(PatternMatch& pattern, const Operand& operand, const Operand& x) {
  const Node* slice = pattern.take(operand, "aten::slice.Tensor", 4, 1);
  return slice && same_slot(slice->args[0], x) && is_last_of_four(slice->args[1]) ? slice : nullptr;
}

/// `cat([-x[..., half:], x[..., :half]], -1)`. Gives `half`.
std::optional<int64_t> take_rotated_halves(PatternMatch& pattern, const Operand& operand,
                                           const Operand& x) {
  const Node* cat = pattern.take(operand, "aten::cat");
  if (!cat || cat->args[0].items.size() != 2 || !is_last_of_four(cat->args[1])) return std::nullopt;
  const Node* negation = pattern.take(cat->args[0].items[0], "aten::neg");
  const Node* upper = negation ? take_slice(pattern, negation->args[0], x) : nullptr;
  const Node* lower = take_slice(pattern, cat->args[0].items[1], x);
  if (!upper || !lower || !is_number(lower->args[2], 0)) return std::nullopt;
  const Value& half = lower->args[3].value;
  const bool to_the_end = upper->args[3].value == Value(INT64_MAX);
  if (half.tag() != Value::Tag::Int || upper->args[2].value != half || !to_the_end) {
    return std::nullopt;
  }
  return half.to_int();
}

/// A key or value, whose heads the graph repeats: (b, h, s, d) -> (b, h, r, s, d) -> (b, hr, s, d).
struct Heads {
  const Operand* source;
  /// Both are null if the graph repeats nothing.
  const Node *expand = nullptr, *merge = nullptr;

  /// Null unless the nodes would make `query_heads` heads of it, each repeated alike.
  const Tensor* unrepeated(const Frame& frame, int64_t query_heads) const {
    const Tensor* tensor = tensor_in(*source, frame);
    if (!tensor || tensor->dim() != 4 || tensor->numel() == 0) return nullptr;
    if (!expand) return tensor;
    const IntSpan s = tensor->shape();
    const bool repeats =
        has_shape(*expand, frame, Dims{s[0], s[1], query_heads / s[1], s[2], s[3]});
    return repeats && has_shape(*merge, frame, Dims{s[0], query_heads, s[2], s[3]}) ? tensor
                                                                                    : nullptr;
  }

  static bool has_shape(const Node& node, const Frame& frame, IntSpan expected) {
    const Type& type = node.target->builtin->schema().arguments[1].type;
    return same_shape(node.args[1].evaluate(frame, type).to_ints(), expected);
  }
};

Heads take_heads(PatternMatch& pattern, const Operand& operand) {
  PatternMatch longer = pattern;
  const Node* merge = longer.take(operand, "aten::reshape");
  const Node* expand = merge ? longer.take(merge->args[0], "aten::expand") : nullptr;
  const Node* unsqueeze = expand ? longer.take(expand->args[0], "aten::unsqueeze", 1, 2) : nullptr;
  if (!unsqueeze) return {&operand};
  pattern = longer;
  return {&unsqueeze->args[0], expand, merge};
}

/// The other instance's tensor, if `filled` is the start of one of our KV cache's.
Tensor counterpart(const Tensor& filled, const CommonPrefix& prefix) {
  for (size_t i = 0; i < prefix.ours->tensors.size(); ++i) {
    const Tensor& whole = prefix.ours->tensors[i];
    if (&whole.storage() == &filled.storage() && whole.dtype() == filled.dtype() &&
        whole.storage_offset() == filled.storage_offset() &&
        std::ranges::equal(whole.strides(), filled.strides())) {
      return prefix.theirs->tensors[i];
    }
  }
  return {};
}

nn::CommonKeys common_keys(const Tensor& key, const Tensor& value, const CommonPrefix& prefix) {
  if (!prefix.positions) return {};
  nn::CommonKeys common{counterpart(key, prefix), counterpart(value, prefix), prefix.positions};
  return common.key.defined() && common.value.defined() ? common : nn::CommonKeys{};
}

struct CachedAttention {
  const Node* node;
  Heads keys, values;

  Tensor operator()(const Frame& frame, const CommonPrefix& prefix) const {
    const Tensor* query = tensor_in(node->args[0], frame);
    if (!query || query->dim() != 4) return {};
    const Tensor* key = keys.unrepeated(frame, query->size(1));
    const Tensor* value = values.unrepeated(frame, query->size(1));
    if (!key || !value) return {};
    const bool may_group = is_number(node->args[7], 1) || (keys.expand && values.expand);
    if (!may_group && key->size(1) != query->size(1)) return {};
    const Value& mask = value_of(node->args[3], frame);
    if (!mask.is_tensor() && !mask.is_none()) return {};
    return nn::fused_attention(*query, *key, *value, mask.to_optional_tensor(),
                               is_number(node->args[5], 1), number_in(node->args[6]),
                               common_keys(*key, *value, prefix));
  }
};

}  // namespace

std::optional<Match> match_rms_norm(const Graph& graph, const Uses& uses, const Node& last) {
  if (!last.is("aten::mul.Tensor")) return std::nullopt;
  RmsNorm plain;
  if (PatternMatch pattern(graph, uses, last); take_normalisation(pattern, last, plain)) {
    return pattern.finish(plain);
  }
  for (size_t weight_side : {0, 1}) {
    RmsNorm norm;
    PatternMatch pattern(graph, uses, last);
    if (!take_weighted_normalisation(pattern, last, weight_side, norm)) continue;
    if (pattern.reads_from_outside({norm.weight})) return pattern.finish(norm);
  }
  return std::nullopt;
}

std::optional<Match> match_rotary(const Graph& graph, const Uses& uses, const Node& last) {
  if (!last.is("aten::add.Tensor") || !is_number(last.args[2], 1)) return std::nullopt;
  PatternMatch pattern(graph, uses, last);
  const Node* straight = pattern.take(last.args[0], "aten::mul.Tensor");
  const Node* turned = pattern.take(last.args[1], "aten::mul.Tensor");
  if (!straight || !turned) return std::nullopt;
  const Operand &x = straight->args[0], &cos = straight->args[1], &sin = turned->args[1];
  const std::optional<int64_t> half = take_rotated_halves(pattern, turned->args[0], x);
  if (!half || !pattern.reads_from_outside({&cos, &sin})) return std::nullopt;
  return pattern.finish(Rotary{&x, &cos, &sin, *half});
}

std::optional<Match> match_cached_attention(const Graph& graph, const Uses& uses,
                                            const Node& last) {
  if (!last.is("aten::scaled_dot_product_attention")) return std::nullopt;
  const bool options_are_fixed = std::all_of(last.args.begin() + 4, last.args.end(),
                                             [](const Operand& arg) { return arg.is_literal(); });
  if (!options_are_fixed || !is_number(last.args[4], 0)) return std::nullopt;
  PatternMatch pattern(graph, uses, last);
  const Heads keys = take_heads(pattern, last.args[1]), values = take_heads(pattern, last.args[2]);
  // With no heads to repeat and no mask to turn into numbers, the operator is as quick by itself.
  if (!keys.expand && last.args[3].is_literal()) return std::nullopt;
  if (!pattern.reads_from_outside({&last.args[0], &last.args[3]})) return std::nullopt;
  std::optional<Match> match = pattern.finish(nullptr);
  if (match) match->fusion.run_on_cache = CachedAttention{&last, keys, values};
  return match;
}

}  // namespace pyinterp::graph
