// Faster ways to run a stretch of nodes, for callers who cannot tell the difference.
#pragma once

#include <functional>

#include "graph/operand.h"
#include "pyinterp/operator.h"

namespace pyinterp::graph {

struct Graph;

struct Shortcut {
  /// One past the last node that it replaces. Arithmetic nodes in the stretch still run.
  size_t end = 0;
  /// Where its result goes.
  size_t slot = 0;
  /// The operators that must be unobserved: all that the nodes call, inside composites too.
  std::vector<const Op*> skipped;
  /// Whether its result has channels last, where the nodes' would not.
  bool channels_last = false;
  /// Gives an undefined tensor if the operands do not suit it; the nodes then run as usual.
  std::function<Tensor(const Frame&)> run;
};

/// How many nodes shortcuts have replaced on this thread. Nothing else shows that one was taken.
int64_t& fused_node_count();

/// Fills in each node's shortcuts.
void plan_shortcuts(Graph& graph);

}  // namespace pyinterp::graph
