// Faster ways to run a stretch of nodes, for callers who cannot tell the difference.
#pragma once

#include <functional>

#include "dispatch/module_scope.h"
#include "graph/operand.h"
#include "kernels/ops/fused.h"
#include "pyinterp/operator.h"

namespace pyinterp::graph {

struct Graph;
struct Matmul;
struct Weights;

/// A built-in operator, with a number that no other has in its graph.
struct NumberedOp {
  const Op* op;
  size_t number;
};

/// The first `positions` of a run's KV cache, which another instance has too, bit for bit.
struct CommonPrefix {
  const Weights *ours = nullptr, *theirs = nullptr;
  int64_t positions = 0;
};

struct Fusion {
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
  /// In place of `run`, for a stretch that can do its work at the caller's precision.
  std::function<Tensor(const Frame&, nn::Precision)> run_at_precision = nullptr;
  /// In place of `run`, for attention over a KV cache.
  std::function<Tensor(const Frame&, const CommonPrefix&)> run_on_cache = nullptr;
  /// In place of `run`, for a matmul with a weight, which many runs may do together.
  std::shared_ptr<const Matmul> matmul = nullptr;

  // scope_fusions() works out the rest.

  /// `skipped`, split by the module in which each operator would be called.
  struct InModule {
    const Module* module;
    std::vector<NumberedOp> operators;
  };
  std::vector<InModule> skipped_by_module = {};
  /// The module of its matmul or convolution, or else of its first node.
  const Module* module = nullptr;
  /// The skipped operators on which a precision is registered. Empty unless it can use one.
  std::vector<NumberedOp> precision_operators = {};
  /// Its nodes that do arithmetic on sizes.
  std::vector<size_t> arithmetic = {};
  /// For the profiler.
  const char* name = nullptr;
};

/// How many nodes fusions have replaced on this thread. Nothing else shows that one was taken.
int64_t& fused_node_count();

/// Fills in each node's fusions.
void plan_fusions(Graph& graph);
/// Completes the fusions that plan_fusions() made, and numbers the operators that nodes reach.
void scope_fusions(Graph& graph);

}  // namespace pyinterp::graph
