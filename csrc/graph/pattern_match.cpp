#include "graph/pattern_match.h"

#include <algorithm>

namespace pyinterp::graph {

PatternMatch::PatternMatch(const Graph& graph, const Uses& uses, const Node& last)
    : graph_(&graph), uses_(&uses), last_(&last), nodes_{&last} {}

const Node* PatternMatch::producer(const Operand& operand, std::string_view name) const {
  const Node* node = operand.is_slot() ? uses_->producer[operand.slot] : nullptr;
  if (!node || !node->is(name)) return nullptr;
  return node->results.is_slot() && !node->autocast ? node : nullptr;
}

const Node* PatternMatch::take(const Operand& operand, std::string_view name) {
  const Node* node = producer(operand, name);
  if (node) nodes_.insert(node);
  return node;
}

const Node* PatternMatch::take(const Operand& operand, std::string_view name, size_t position,
                               double number) {
  const Node* node = producer(operand, name);
  return node && is_number(node->args[position], number) ? take(operand, name) : nullptr;
}

bool PatternMatch::reads_from_outside(std::initializer_list<const Operand*> operands) const {
  return std::ranges::none_of(operands, [&](const Operand* operand) {
    return operand && operand->is_slot() && nodes_.contains(uses_->producer[operand->slot]);
  });
}

bool PatternMatch::is_vouched_assertion(const Node& node) const {
  if (!node.is("aten::_assert_tensor_metadata") || !node.args[0].is_slot()) return false;
  if (!float32_.contains(uses_->producer[node.args[0].slot])) return false;
  const Value expected[] = {{}, {}, DType::Float32, Device::CPU, Layout::Strided};
  const auto matches = [](const Operand& arg, const Value& value) {
    return arg.is_literal() && arg.value == value;
  };
  return std::ranges::equal(std::span(node.args).subspan(1), expected, matches);
}

std::optional<Match> PatternMatch::finish(std::function<Tensor(const Frame&)> run) const {
  if (!last_->results.is_slot() || last_->autocast) return std::nullopt;
  const Node* const nodes = graph_->nodes.data();
  Match match;
  match.first = first() - nodes;
  match.fusion.end = last_ - nodes + 1;
  match.fusion.slot = last_->results.slot;
  match.fusion.run = std::move(run);

  std::multiset<size_t> reads;
  for (const Node* node = first(); node <= last_; ++node) {
    if (!node->target) continue;
    if (!nodes_.contains(node) && !is_vouched_assertion(*node)) return std::nullopt;
    node->for_each_read([&](size_t slot) { reads.insert(slot); });
    add_reach(node->target->name, match.fusion.skipped);
  }
  for (const Node* node : nodes_) {
    const size_t slot = node->results.slot;
    const bool read_outside = std::cmp_not_equal(reads.count(slot), uses_->readers[slot]);
    if (node != last_ && read_outside) return std::nullopt;
  }
  return match;
}

}  // namespace pyinterp::graph
