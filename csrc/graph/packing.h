// Packing a program's weights before it runs: for a tenant that starts, or for an export.
#pragma once

#include "graph/graph.h"
#include "kernels/weight_formats.h"
#include "pyinterp/program.h"

namespace pyinterp::graph {

/// For a program that has just been loaded. See nn::tie_to_matmul.
void note_tied_tables(const Plan& plan);

/// Reads from their file the weights that are still there, in the formats in which the calling
/// interpreter would use them. Its first request then waits for none, and needs no file.
void load_weights_ahead(const Program& program);

/// A weight as an export stores it.
struct QuantisedWeight {
  std::string_view name;
  nn::Packing packing;
  nn::WeightOrder order;
  int64_t nbytes;
};

/// The weights that this precision quantises, under the names by which the graph reads them.
std::vector<QuantisedWeight> quantised_weights(const Plan& plan, nn::Precision precision);

}  // namespace pyinterp::graph
