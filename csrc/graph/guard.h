// Whether the caller could tell a fusion from the nodes that it replaces (law 4).
#pragma once

#include <bitset>

#include "dispatch/thread_state.h"
#include "graph/fusion.h"

namespace pyinterp::graph {

/// Turns the module of a node into the module scope of its calls, for one call of a program.
struct NodeScopes {
  /// Where the program was called.
  ModuleScope outer;
  const NamedWeights* weights;

  ModuleScope of(const Module* module) const { return within(outer, module, weights); }
};

/// The terms on which a caller may take a fusion.
struct Guard {
  nn::Precision precision = nn::Precision::Full;
  /// Whether `after` hooks wait for the result of its matmul.
  bool runs_hooks = false;
};

/// Answers Op::observation() for one run. A run asks about the same few operators thousands of
/// times, and in a batch each answer from its tenant's tables would be a cache miss. So this
/// remembers those that the caller observes nowhere, until a table or the caller's keys change.
class Observer {
 public:
  /// Call it before each series of questions, and run nothing during one.
  void refresh(const ThreadState& thread);
  Observation observe(const NumberedOp& op);

 private:
  static constexpr size_t kRemembered = 256;
  uint64_t table_changes_ = 0;
  DispatchKeySet included_, excluded_;
  std::bitset<kRemembered> asked_, plain_;
};

/// Empty if the caller observes something that the fusion would skip. It changes
/// `thread.module_scope`.
std::optional<Guard> check_guard(const Fusion& fusion, ThreadState& thread,
                                 const NodeScopes& scopes, Observer& observer);

}  // namespace pyinterp::graph
