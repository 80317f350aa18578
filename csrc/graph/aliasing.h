// Which values share memory, and which of them are written.
#pragma once

#include <set>

#include "graph/graph.h"

namespace pyinterp::graph {

/// Whether the result may be a view of an argument, as opposed to new memory or the argument.
bool returns_view(const Schema& schema);

/// The weights that the graph or its bodies certainly write to, as indices into Plan::weights.
std::set<size_t> written_weights(const Graph& graph);

/// The argument that the node writes to and returns, as add_ does; null for any other node.
const Operand* returned_argument(const Node& node);

/// For each node, whether a later one may write to memory that its results share.
std::vector<bool> written_afterwards(const Graph& graph);

}  // namespace pyinterp::graph
