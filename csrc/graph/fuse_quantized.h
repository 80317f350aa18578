// The pattern for a matmul with a weight that PyTorch has quantised.
#pragma once

#include "graph/pattern_match.h"

namespace pyinterp::graph {

/// Matches backwards from the matmul, `last`.
std::optional<Match> match_quantized_matmul(const Graph& graph, const Uses& uses, const Node& last);

}  // namespace pyinterp::graph
