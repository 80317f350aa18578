#include "graph/packing.h"

#include <set>

#include "dispatch/thread_state.h"
#include "graph/matmul.h"
#include "kernels/aten.h"
#include "kernels/ops/linalg/multiplier.h"
#include "kernels/ops/linalg/stored_weight.h"

namespace pyinterp::graph {
namespace {

/// A matmul or an embedding that reads a weight as it is.
struct Use {
  size_t index;  ///< Into Plan::weights.
  const Module* module;
  nn::WeightOrder order;
  bool is_lookup;
};

std::vector<Use> uses_in(const Plan& plan) {
  std::vector<Use> uses;
  plan.graph.for_each_graph([&](const Graph& graph) {
    const auto add = [&](const Operand& operand, const Node& node, nn::WeightOrder order) {
      const Tensor weight = graph.exported_weight(operand);
      if (!weight.defined() || weight.dim() != 2) return;
      uses.push_back(
          {graph.weight_in(operand.slot)->index, node.module, order, node.is("aten::embedding")});
    };
    for (const Node& node : graph.nodes) {
      if (node.is("aten::embedding")) add(node.args[0], node, nn::WeightOrder::Linear);
      for (const Fusion& fusion : node.fusions) {
        const Matmul* matmul = fusion.matmul.get();
        if (matmul && matmul->is_bare) add(*matmul->weight, *matmul->node, matmul->order);
      }
    }
  });
  return uses;
}

bool is_in_file(const Tensor& weight) {
  return weight.storage().unread() && nn::StoredWeight::of(weight.storage(), weight.dtype());
}

void load_for(const Use& use, const Tensor& weight) {
  // What a handler will do with the weight shows only when it runs.
  const Observation seen = (use.is_lookup ? aten::index_select : aten::mm).observation();
  if (seen.observed || (!use.is_lookup && aten::addmm.observation().observed)) return;
  const nn::Precision precision = nn::precision_of_variant(seen.variant);
  if (!use.is_lookup) {
    const nn::Multiplier packs_it(nn::matmul_by(weight, use.order), weight, precision);
  } else if (!nn::look_up_rows(weight, Tensor::empty(Dims{0}, DType::Int64), precision).defined()) {
    weight.storage().keep_elements();
  }
}

}  // namespace

void note_tied_tables(const Plan& plan) {
  std::set<Storage*> tables, multiplied;
  for (const Use& use : uses_in(plan)) {
    (use.is_lookup ? tables : multiplied).insert(&plan.weights[use.index].second.storage());
  }
  for (Storage* table : tables) {
    if (multiplied.contains(table)) nn::tie_to_matmul(*table);
  }
}

void load_weights_ahead(const Program& program) {
  const CallingScope scope(calling_thread());
  const ModuleScopeGuard restores(scope.thread);
  const ModuleScope outer = scope.thread.module_scope;
  const Plan& plan = program.plan();
  const NamedTensors weights = program.weights();
  const ReleaseGil unlocked;
  std::set<const Storage*> has_use;
  for (const Use& use : uses_in(plan)) {
    check_interrupt();
    const Tensor& weight = weights[use.index].second;
    has_use.insert(&weight.storage());
    scope.thread.module_scope = within(outer, use.module, nullptr);
    if (is_in_file(weight)) load_for(use, weight);
  }
  // Any other matrix is read as it is.
  for (const auto& [name, weight] : weights) {
    if (weight.dim() == 2 && is_in_file(weight) && !has_use.contains(&weight.storage())) {
      weight.storage().keep_elements();
    }
  }
}

std::vector<QuantisedWeight> quantised_weights(const Plan& plan, nn::Precision precision) {
  std::vector<QuantisedWeight> found;
  for (const Use& use : uses_in(plan)) {
    const auto& [name, weight] = plan.weights[use.index];
    const nn::Gemm gemm = nn::matmul_by(weight, use.order);
    const auto packing =
        use.is_lookup ? nn::lowered_table_packing(precision, weight.storage(), gemm.k, gemm.n)
                      : nn::lowered_packing(precision, gemm.k, gemm.n);
    if (weight.dtype() != DType::Float32 || !packing) continue;
    const nn::PackedShape shape{*packing, gemm.dtype, gemm.k, gemm.n};
    found.push_back({name, *packing, use.order, shape.nbytes()});
  }
  return found;
}

}  // namespace pyinterp::graph
