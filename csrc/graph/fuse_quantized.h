// The pattern for a product with a weight that PyTorch has quantised.
#pragma once

#include "graph/cover.h"

namespace pyinterp::graph {

/// Matches backwards from the product, `last`.
std::optional<Match> match_quantized_product(const Graph& graph, const Uses& uses,
                                             const Node& last);

}  // namespace pyinterp::graph
