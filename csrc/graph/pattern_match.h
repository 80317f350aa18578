// Matches a pattern backwards from its last node, for patterns that are no simple chain.
#pragma once

#include <set>

#include "graph/chain.h"

namespace pyinterp::graph {

/// The nodes that a pattern has matched so far.
class PatternMatch {
 public:
  PatternMatch(const Graph& graph, const Uses& uses, const Node& last);

  /// The node that makes `operand`, if it is a call of this built-in operator.
  const Node* producer(const Operand& operand, std::string_view name) const;
  /// The same, and the node joins the pattern.
  const Node* take(const Operand& operand, std::string_view name);
  /// The same, for a node whose argument `position` must be `number`.
  const Node* take(const Operand& operand, std::string_view name, size_t position, double number);
  /// Says that the fusion only runs when this node's result would be float32 on the CPU, so that
  /// it may skip export's assertions of that.
  void vouch_for_float32(const Node& node) { float32_.insert(&node); }

  /// Whether no matched node makes any of these, so that a fusion finds them in the frame.
  bool reads_from_outside(std::initializer_list<const Operand*> operands) const;

  const Node* first() const { return *nodes_.begin(); }

  /// Empty if other calls lie among the matched ones, or if one outside reads what they skip.
  std::optional<Match> finish(std::function<Tensor(const Frame&)> run) const;

 private:
  bool is_vouched_assertion(const Node& node) const;

  const Graph* graph_;
  const Uses* uses_;
  const Node* last_;
  std::set<const Node*> nodes_, float32_;
};

}  // namespace pyinterp::graph
