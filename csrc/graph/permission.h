// Whether the caller could tell a shortcut from the nodes that it replaces (law 4).
#pragma once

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

/// Empty if the caller observes something that the shortcut would skip. It changes `thread.place`.
std::optional<Permission> ask_permission(const Shortcut& shortcut, ThreadState& thread,
                                         const Places& places);

}  // namespace pyinterp::graph
