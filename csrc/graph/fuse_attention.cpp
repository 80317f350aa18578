// Attention as run_decompositions() spells it: two batched products around a softmax.
#include <algorithm>
#include <cmath>
#include <set>

#include "graph/chain.h"
#include "kernels/ops/attention/attention.h"

namespace pyinterp::graph {
namespace {

// The shortcut calls this operator, so it must be as unobserved as those that it replaces.
constexpr const char* kFlash = "aten::_scaled_dot_product_flash_attention_for_cpu";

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
    static const Op flash(kFlash);
    const Value results =
        flash.call<Value>(dense_rows(q), dense_rows(k), dense_rows(v), 0.0, false, bias, scale);
    return contiguous(results.items()[0].to_tensor());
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

  static Tensor dense_rows(const Tensor& x) { return x.stride(-1) == 1 ? x : x.deep_copy(); }
  static Dims swapped(IntSpan sizes) { return {sizes[0], sizes[1], sizes[3], sizes[2]}; }
};

// Walks back from the last view, collecting the nodes that the pattern covers.
class Matcher {
 public:
  explicit Matcher(const Uses& uses) : uses_(uses) {}

  bool match(const Node& last) {
    const Node* output = last.is("aten::view") ? cover(last.args[0], "aten::bmm") : nullptr;
    if (!output) return false;
    covered.insert(&last);
    attention.reshapes.push_back({&last, kResult, false});
    const Operand* weights = unflatten(output->args[0], kScores);
    attention.value = unflatten(output->args[1], kValue);
    const Operand* scores = weights && attention.value ? before_softmax(*weights) : nullptr;
    if (!scores) return false;

    if (const Node* add = cover(*scores, "aten::add.Tensor")) {
      if (!is_number(add->args[2], 1)) return false;
      scores = &add->args[0];
      attention.mask = &add->args[1];
    }
    const Node* view = cover(unscale(*scores), "aten::view");
    const Node* product = view ? cover(view->args[0], "aten::bmm") : nullptr;
    if (!product) return false;
    attention.reshapes.push_back({view, kScores, false});
    const Operand *q = unflatten(product->args[0], kQuery), *k = unflatten(product->args[1], kKey);
    if (!q || !k) return false;
    attention.query = &unscale(*q);
    attention.key = &unscale(*k);

    // The transpose of the keys may lie among the covered nodes.
    const Node* permute = producer(*attention.key, "aten::permute");
    if (permute && permute > *covered.begin()) {
      if (permute->args[1].value != Value(IntSpan(Dims{0, 1, 3, 2}))) return false;
      attention.key = &cover(*attention.key, "aten::permute")->args[0];
      attention.key_is_transposed = false;
    }
    return true;
  }

  Attention attention;
  std::set<const Node*> covered;

 private:
  const Node* producer(const Operand& operand, std::string_view name) const {
    const Node* node = operand.is_slot() ? uses_.producer[operand.slot] : nullptr;
    return node && node->is(name) && node->results.is_slot() && !node->autocast ? node : nullptr;
  }

  const Node* cover(const Operand& operand, std::string_view name) {
    const Node* node = producer(operand, name);
    if (node) covered.insert(node);
    return node;
  }

  // The same, for a node whose argument `position` must be `number`.
  const Node* cover(const Operand& operand, std::string_view name, size_t position, double number) {
    const Node* node = producer(operand, name);
    return node && is_number(node->args[position], number) ? cover(operand, name) : nullptr;
  }

  const Operand& unclone(const Operand& operand) {
    const Node* clone = cover(operand, "aten::clone");
    return clone ? clone->args[0] : operand;
  }

  // matmul prepares each side with expand, clone if it must, and view.
  const Operand* unflatten(const Operand& operand, Role role) {
    const Node* view = cover(operand, "aten::view");
    const Node* expand = view ? cover(unclone(view->args[0]), "aten::expand") : nullptr;
    if (!expand) return nullptr;
    attention.reshapes.push_back({view, role, true});
    attention.reshapes.push_back({expand, role, false});
    return &expand->args[0];
  }

  // Only a factor next to the products is taken: an earlier one is no part of the stretch.
  const Operand& unscale(const Operand& operand) {
    for (std::string_view name : {"aten::mul.Scalar", "aten::mul.Tensor", "aten::div.Tensor"}) {
      const Node* node = producer(operand, name);
      const std::optional<double> factor = node ? number_in(node->args[1]) : std::nullopt;
      if (!factor || *covered.begin() - node > kReach) continue;
      attention.scale *= name == "aten::div.Tensor" ? 1 / *factor : *factor;
      return cover(operand, name)->args[0];
    }
    return operand;
  }

  const Operand* before_softmax(const Operand& weights) {
    const Operand& plain = unclone(weights);
    const Node* where = cover(plain, "aten::where.self");
    const Node* softmax = cover(where ? where->args[2] : plain, "aten::_softmax", 1, -1);
    if (!softmax || !is_number(softmax->args[2], 0) || !softmax->args[0].is_slot()) return nullptr;
    if (!where) return &softmax->args[0];

    // where(not any(not (scores == -inf)), 0, softmax)
    const Node* zeros = cover(where->args[1], "aten::full_like", 1, 0);
    const Node* node = cover(where->args[0], "aten::logical_not");
    if (node) node = cover(node->args[0], "aten::any.dim", 1, -1);
    if (node)
      node = is_number(node->args[2], 1) ? cover(node->args[0], "aten::logical_not") : nullptr;
    if (node) node = cover(node->args[0], "aten::eq.Scalar", 1, -INFINITY);
    attention.safe = node && node->args[0].is_slot(softmax->args[0].slot) && zeros &&
                     zeros->args[0].is_slot(softmax->results.slot) &&
                     zeros->args[2].value.is_none();
    return attention.safe ? &softmax->args[0] : nullptr;
  }

  static constexpr ptrdiff_t kReach = 4;
  const Uses& uses_;
};

// Export asserts the dtype of the softmax, which the fused kernel guarantees.
bool asserts_float32(const Node& node, const std::set<const Node*>& covered, const Uses& uses) {
  if (!node.is("aten::_assert_tensor_metadata") || !node.args[0].is_slot()) return false;
  const Node* subject = uses.producer[node.args[0].slot];
  const Value expected[] = {{}, {}, DType::Float32, Device::CPU, Layout::Strided};
  return covered.contains(subject) && subject->is("aten::_softmax") &&
         std::equal(
             node.args.begin() + 1, node.args.end(), std::begin(expected), std::end(expected),
             [](const Operand& arg, const Value& x) { return arg.is_literal() && arg.value == x; });
}

}  // namespace

std::optional<std::pair<size_t, Shortcut>> match_attention(const Graph& graph, const Uses& uses,
                                                           size_t last) {
  Matcher matcher(uses);
  const Node& final_node = graph.nodes[last];
  if (!final_node.results.is_slot() || !matcher.match(final_node)) return std::nullopt;

  // The stretch may hold nothing else, and nothing outside it may read what it skips.
  Shortcut shortcut{
      .end = last + 1, .slot = final_node.results.slot, .skipped = {}, .run = matcher.attention};
  add_reach(kFlash, shortcut.skipped);
  std::multiset<size_t> reads;
  for (const Node* node = *matcher.covered.begin(); node <= &final_node; ++node) {
    if (!node->target) continue;
    if (!matcher.covered.contains(node) && !asserts_float32(*node, matcher.covered, uses)) {
      return std::nullopt;
    }
    node->for_each_read([&](size_t slot) { reads.insert(slot); });
    add_reach(node->target->name, shortcut.skipped);
  }
  for (const Node* node : matcher.covered) {
    const size_t slot = node->results.slot;
    if (node != &final_node && std::cmp_not_equal(reads.count(slot), uses.readers[slot])) {
      return std::nullopt;
    }
  }
  return std::pair(*matcher.covered.begin() - graph.nodes.data(), std::move(shortcut));
}

}  // namespace pyinterp::graph
