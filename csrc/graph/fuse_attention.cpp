// Attention as run_decompositions() spells it: two batched matmuls around a softmax.
#include <algorithm>
#include <cmath>

#include "graph/pattern_match.h"
#include "kernels/ops/attention/attention.h"

namespace pyinterp::graph {
namespace {

/// The four matrices of one head, and the result.
enum Role { kQuery, kKey, kScores, kValue, kResult };

/// A view or an expand that must leave the matrices of `role` as they are.
struct Reshape {
  const Node* node;
  Role role;
  bool flat;  ///< Whether it joins the batch and the heads.
};

struct Attention {
  const Operand *query = nullptr, *key = nullptr, *value = nullptr, *mask = nullptr;
  bool key_is_transposed = true;
  /// Whether a row with no allowed key gives zeros, as in the fused kernel, rather than NaN.
  bool safe = false;
  double scale = 1;
  std::vector<Reshape> reshapes;

  Tensor operator()(const Frame& frame) const {
    for (const Operand* operand : {query, key, value}) {
      const Value& x = value_of(*operand, frame);
      if (!x.is_tensor() || x.to_tensor().dim() != 4 || x.to_tensor().subclass()) return {};
    }
    if (mask && !suits(value_of(*mask, frame))) return {};
    const Tensor &q = value_of(*query, frame).to_tensor(), &v = value_of(*value, frame).to_tensor();
    Tensor k = value_of(*key, frame).to_tensor();
    if (key_is_transposed)
      k = k.as_strided(swapped(k.shape()), swapped(k.strides()), k.storage_offset());

    const int64_t rows = q.size(2), keys = k.size(2);
    const Dims matrices[] = {
        {rows, q.size(3)}, {k.size(3), keys}, {rows, keys}, {keys, v.size(3)}, {rows, v.size(3)}};
    for (const auto& [node, role, flat] : reshapes) {
      Dims expected = flat ? Dims{checked_numel(q.shape().first(2))} : Dims(q.shape().first(2));
      for (int64_t size : matrices[role]) expected.push_back(size);
      const Type& type = node->target->builtin->schema().arguments[1].type;
      if (!same_shape(node->args[1].evaluate(frame, type).to_ints(), expected)) return {};
    }
    const OptionalTensor bias = mask ? value_of(*mask, frame).to_tensor() : OptionalTensor();
    if (!nn::all_plain_float32({q, k, v}) || nn::attention_obstacle(q, k, v, bias, false))
      return {};
    return contiguous(nn::attend(q, k, v, bias, false, scale).output);
  }

  bool suits(const Value& added) const {
    if (!added.is_tensor()) return false;
    const Tensor& bias = added.to_tensor();
    if (!nn::all_plain_float32({bias})) return false;
    if (safe) return true;
    const Tensor dense = contiguous(bias);
    const float* first = dense.data<float>();
    return std::count(first, first + dense.numel(), -INFINITY) == 0;
  }

  static Dims swapped(IntSpan sizes) { return {sizes[0], sizes[1], sizes[3], sizes[2]}; }
};

// Walks back from the last view, collecting the nodes that the pattern covers.
class Matcher {
 public:
  explicit Matcher(PatternMatch& pattern) : pattern_(pattern) {}

  bool match(const Node& last) {
    const Node* output = pattern_.take(last.args[0], "aten::bmm");
    if (!output) return false;
    attention.reshapes.push_back({&last, kResult, false});
    const Operand* weights = unflatten(output->args[0], kScores);
    attention.value = unflatten(output->args[1], kValue);
    const Operand* scores = weights && attention.value ? before_softmax(*weights) : nullptr;
    if (!scores) return false;

    if (const Node* add = pattern_.take(*scores, "aten::add.Tensor")) {
      if (!is_number(add->args[2], 1)) return false;
      scores = &add->args[0];
      attention.mask = &add->args[1];
    }
    const Node* view = pattern_.take(unscale(*scores), "aten::view");
    const Node* matmul = view ? pattern_.take(view->args[0], "aten::bmm") : nullptr;
    if (!matmul) return false;
    attention.reshapes.push_back({view, kScores, false});
    const Operand *q = unflatten(matmul->args[0], kQuery), *k = unflatten(matmul->args[1], kKey);
    if (!q || !k) return false;
    attention.query = &unscale(*q);
    attention.key = &unscale(*k);

    // The transpose of the keys may lie among the covered nodes.
    const Node* permute = pattern_.producer(*attention.key, "aten::permute");
    if (permute && permute > pattern_.first()) {
      if (permute->args[1].value != Value(IntSpan(Dims{0, 1, 3, 2}))) return false;
      attention.key = &pattern_.take(*attention.key, "aten::permute")->args[0];
      attention.key_is_transposed = false;
    }
    return true;
  }

  Attention attention;

 private:
  const Operand& unclone(const Operand& operand) {
    const Node* clone = pattern_.take(operand, "aten::clone");
    return clone ? clone->args[0] : operand;
  }

  // matmul prepares each side with expand, clone if it must, and view.
  const Operand* unflatten(const Operand& operand, Role role) {
    const Node* view = pattern_.take(operand, "aten::view");
    const Node* expand = view ? pattern_.take(unclone(view->args[0]), "aten::expand") : nullptr;
    if (!expand) return nullptr;
    attention.reshapes.push_back({view, role, true});
    attention.reshapes.push_back({expand, role, false});
    return &expand->args[0];
  }

  // Only a factor next to the matmuls is taken: an earlier one is no part of the stretch.
  const Operand& unscale(const Operand& operand) {
    for (std::string_view name : {"aten::mul.Scalar", "aten::mul.Tensor", "aten::div.Tensor"}) {
      const Node* node = pattern_.producer(operand, name);
      const std::optional<double> factor = node ? number_in(node->args[1]) : std::nullopt;
      if (!factor || pattern_.first() - node > kReach) continue;
      attention.scale *= name == "aten::div.Tensor" ? 1 / *factor : *factor;
      return pattern_.take(operand, name)->args[0];
    }
    return operand;
  }

  const Operand* before_softmax(const Operand& weights) {
    const Operand& plain = unclone(weights);
    const Node* where = pattern_.take(plain, "aten::where.self");
    const Node* softmax = pattern_.take(where ? where->args[2] : plain, "aten::_softmax", 1, -1);
    if (!softmax || !is_number(softmax->args[2], 0) || !softmax->args[0].is_slot()) return nullptr;
    pattern_.vouch_for_float32(*softmax);
    if (!where) return &softmax->args[0];
    attention.safe = take_zeros_for_empty_rows(*where, *softmax);
    return attention.safe ? &softmax->args[0] : nullptr;
  }

  // where(not any(not (scores == -inf)), 0, softmax)
  bool take_zeros_for_empty_rows(const Node& where, const Node& softmax) {
    const Node* zeros = pattern_.take(where.args[1], "aten::full_like", 1, 0);
    if (!zeros || !zeros->args[0].is_slot(softmax.results.slot)) return false;
    if (!zeros->args[2].value.is_none()) return false;
    const Node* empty = pattern_.take(where.args[0], "aten::logical_not");
    const Node* any = empty ? pattern_.take(empty->args[0], "aten::any.dim", 1, -1) : nullptr;
    if (!any || !is_number(any->args[2], 1)) return false;
    const Node* allowed = pattern_.take(any->args[0], "aten::logical_not");
    const Node* hidden =
        allowed ? pattern_.take(allowed->args[0], "aten::eq.Scalar", 1, -INFINITY) : nullptr;
    return hidden && hidden->args[0].is_slot(softmax.args[0].slot);
  }

  static constexpr ptrdiff_t kReach = 4;
  PatternMatch& pattern_;
};

}  // namespace

std::optional<Match> match_attention(const Graph& graph, const Uses& uses, const Node& last) {
  if (!last.is("aten::view")) return std::nullopt;
  PatternMatch pattern(graph, uses, last);
  Matcher matcher(pattern);
  if (!matcher.match(last)) return std::nullopt;
  const Attention& found = matcher.attention;
  if (!pattern.reads_from_outside({found.query, found.key, found.value, found.mask})) {
    return std::nullopt;
  }
  return pattern.finish(found);
}

}  // namespace pyinterp::graph
