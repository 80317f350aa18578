// Decides which stretches of a graph have a fusion, and which operators each would hide.
#include <algorithm>

#include "graph/aliasing.h"
#include "graph/chain.h"
#include "graph/fuse_quantized.h"

namespace pyinterp::graph {
namespace {

// Other strides than PyTorch's would surprise an override that calls view(), and would change
// which views alias. So a result has channels last only if no Python code sees any node, and the
// graph writes through no view. This gives the operators that must be unobserved for that.
std::optional<std::vector<const Op*>> channels_last_conditions(const Graph& graph) {
  const auto convolves = [](const Node& node) {
    return node.is("aten::conv2d") || node.is("aten::convolution");
  };
  if (std::ranges::none_of(graph.nodes, convolves)) return std::nullopt;
  std::vector<const Op*> operators;
  for (const auto& target : graph.targets) {
    if (!target->builtin || target->name == "aten::view.dtype") return std::nullopt;
    for (const char* reads_strides :
         {"aten::as_strided", "aten::sym_stride", "aten::sym_is_contiguous"}) {
      if (target->name.starts_with(reads_strides)) return std::nullopt;
    }
    add_reach(target->name, operators);
  }
  const std::vector<bool> written = written_afterwards(graph);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Target* target = graph.nodes[i].target;
    if (target && written[i] && returns_view(target->builtin->schema())) return std::nullopt;
  }
  const auto known = [](const auto& target) { return has_declared_calls(target->name); };
  if (std::ranges::all_of(graph.targets, known)) return operators;
  // Such a composite may call anything, as relu6 calls hardtanh.
  operators.clear();
  for (const auto& op : list_operators()) {
    const Op* builtin = op->name().starts_with("aten::") ? builtin_named(op->name()) : nullptr;
    if (builtin) operators.push_back(builtin);
  }
  return operators;
}

/// Puts each fusion in turn ahead of those that the node has.
void prefer(Node& node, const std::vector<Fusion>& fusions) {
  node.fusions.insert(node.fusions.begin(), fusions.rbegin(), fusions.rend());
}

}  // namespace

int64_t& fused_node_count() {
  thread_local int64_t count = 0;
  return count;
}

void plan_fusions(Graph& graph) {
  const Uses uses(graph);
  const auto channels_last_needs = channels_last_conditions(graph);
  if (channels_last_needs) graph.channels_last_needs = *channels_last_needs;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    Node& node = graph.nodes[i];
    if (!node.target) continue;
    const Chain chain(graph, uses, i);
    prefer(node, match_linear(chain));
    prefer(node, match_convolution(chain, false));
    if (channels_last_needs) prefer(node, match_convolution(chain, true));
    for (auto matcher : {match_attention, match_cached_attention, match_rms_norm, match_rotary,
                         match_quantized_matmul}) {
      std::optional<Match> match = matcher(graph, uses, node);
      if (match) prefer(graph.nodes[match->first], {std::move(match->fusion)});
    }
  }
}

}  // namespace pyinterp::graph
