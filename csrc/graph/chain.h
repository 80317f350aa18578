// Matches consecutive nodes, each of which is the only reader of the one before.
#pragma once

#include "graph/graph.h"
#include "kernels/inner_calls.h"
#include "kernels/ops/fused.h"

namespace pyinterp::graph {

/// Who makes and who reads each slot. An output of the graph counts as one reader.
struct Uses {
  explicit Uses(const Graph& graph);
  std::vector<const Node*> producer;
  std::vector<int> readers;
};

/// A cursor over a graph. Copy it to try something that may not match.
class Chain {
 public:
  Chain(const Graph& graph, const Uses& uses, size_t first)
      : graph_(&graph), uses_(&uses), end_(first) {}

  /// The next call, if it is to one of these built-in operators.
  const Node* peek(std::initializer_list<std::string_view> names) const;
  /// The same, if it also reads the chain's value as argument `position` and nothing else does.
  const Node* follow(std::initializer_list<std::string_view> names, size_t position = 0) const;
  /// Adds the next call to the chain, whose value becomes its first result. Fails if any other
  /// result is used.
  bool take();

  size_t value() const { return value_; }
  const Uses& uses() const { return *uses_; }
  /// A fusion for the nodes taken so far.
  Fusion fusion(std::function<Tensor(const Frame&)> run) const;

 private:
  size_t next() const;

  const Graph* graph_;
  const Uses* uses_;
  size_t end_;
  size_t value_ = -1;
  std::vector<const Op*> skipped_;
};

/// The additions and activations that a matmul can apply as it stores its result.
struct EpilogueNodes {
  const Operand* residual = nullptr;
  nn::Activation activation = nn::Activation::None;
  /// The other factor of a gated MLP. It never comes with a residual or an activation.
  const Operand* gate = nullptr;

  /// Takes a residual addition, an activation or a gate, if one comes next and there is room for
  /// it.
  bool extend(Chain& chain);
  /// Empty if the residual or the gate turns out not to be a tensor.
  std::optional<nn::Epilogue> evaluate(const Frame& frame) const;
};

/// The value of a Literal or a Slot, and None for any other operand.
const Value& value_of(const Operand& operand, const Frame& frame);
/// A literal number, written as one or wrapped as a tensor.
std::optional<double> number_in(const Operand& operand);
inline bool is_number(const Operand& operand, double x) { return number_in(operand) == x; }

// The patterns. Each returns the fusions that start at the chain's position, shortest first.
std::vector<Fusion> match_linear(Chain chain);
std::vector<Fusion> match_convolution(Chain chain, bool channels_last);

/// A fusion, and the node at which it starts.
struct Match {
  size_t first = 0;
  Fusion fusion;
};
// These match backwards from the node `last`.
std::optional<Match> match_attention(const Graph& graph, const Uses& uses, const Node& last);
std::optional<Match> match_cached_attention(const Graph& graph, const Uses& uses, const Node& last);
std::optional<Match> match_rms_norm(const Graph& graph, const Uses& uses, const Node& last);
std::optional<Match> match_rotary(const Graph& graph, const Uses& uses, const Node& last);

}  // namespace pyinterp::graph
