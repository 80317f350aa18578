// Whether the caller could tell a shortcut from the nodes that it replaces (law 4).
#pragma once

#include <bitset>

#include "dispatch/thread_state.h"
#include "graph/shortcut.h"

namespace pyinterp::graph {

/// Turns the module of a node into the place of its calls, for one call of a program.
struct Places {
  /// Where the program was called.
  Place outer;
  const NamedWeights* weights;

  Place of(const Module* module) const { return within(outer, module, weights); }
};

/// The terms on which a caller may take a shortcut.
struct Permission {
  nn::Precision precision = nn::Precision::Full;
  /// Whether `after` hooks wait for the result of its product.
  bool runs_hooks = false;
};

/// Answers Op::observation() for one run. A run asks about the same few operators thousands of
/// times, and in a shared pass each answer from its tenant's tables would be a cache miss. So this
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

/// Empty if the caller observes something that the shortcut would skip. It changes `thread.place`.
std::optional<Permission> ask_permission(const Shortcut& shortcut, ThreadState& thread,
                                         const Places& places, Observer& observer);

}  // namespace pyinterp::graph
