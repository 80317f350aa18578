// cond, while_loop, scan and map. pyinterp/_program/description.py gives their arguments.
#pragma once

#include "graph/graph.h"

namespace pyinterp::graph {

/// Runs a body on these arguments, and gives its list of results.
using RunBody = std::function<Value(const Graph& body, Args arguments)>;

/// Gives the list of the node's results.
Value run_control_flow(const Node& node, const Frame& frame, const RunBody& run_body);

}  // namespace pyinterp::graph
