// Which values share memory, and which of them are written.
#pragma once

#include "graph/graph.h"

namespace pyinterp::graph {

/// Whether the result may be a view of an argument, as opposed to new memory or the argument.
bool returns_view(const Schema& schema);

/// A weight that a built-in operator certainly writes to.
struct WeightWrite {
  Tensor weight;
  std::string operator_name;
};
std::optional<WeightWrite> find_weight_write(const Graph& graph);

/// For each node, whether a later one may write to memory that its results share.
std::vector<bool> written_afterwards(const Graph& graph);

}  // namespace pyinterp::graph
