// Finds the nodes of each call of a module, and the values that cross its boundary.
#pragma once

#include "graph/graph.h"

namespace pyinterp::graph {

/// A cut for each call that has nodes in the graph. For a body of control flow, `outer` is the
/// module around it, which is cut out of the graph that holds the body and not out of this one.
std::vector<Cut> find_cuts(const Graph& graph, const std::vector<ModuleCall>& calls,
                           const Module* outer);

}  // namespace pyinterp::graph
