// Nodes that return their argument. pyinterp/_program/pass_through.py explains them.
#pragma once

#include "graph/graph.h"

namespace pyinterp::graph {

/// Throws if a handler gave the node other values than its argument's: some of the result's readers
/// may have meant the argument. A cast that has become a real one, as under autocast, passes.
void check_passed_through(const Node& node, const Value& argument, const Value& result);

}  // namespace pyinterp::graph
