// Decides which stretches of a graph have a shortcut, and which operators each would hide.
#include <algorithm>
#include <map>
#include <mutex>

#include "graph/aliasing.h"
#include "graph/chain.h"

namespace pyinterp::graph {
namespace {

// The inner calls of each composite that a shortcut can replace or feed. Listing too many only
// costs an overriding tenant some speed; tests/programs/test_shortcuts.py shows that none is
// missed.
const std::map<std::string_view, std::vector<std::string_view>>& inner_calls() {
  static const auto& table = *new std::map<std::string_view, std::vector<std::string_view>>{
      {"aten::linear",
       {"aten::t", "aten::addmm", "aten::matmul", "aten::reshape", "aten::add.Tensor"}},
      {"aten::matmul",
       {"aten::mm", "aten::bmm", "aten::expand", "aten::reshape", "aten::unsqueeze",
        "aten::squeeze.dim", "aten::transpose.int"}},
      {"aten::reshape",
       {"aten::view", "aten::_unsafe_view", "aten::_reshape_alias", "aten::clone"}},
      {"aten::t", {"aten::transpose.int"}},
      {"aten::transpose.int", {"aten::as_strided"}},
      {"aten::permute", {"aten::as_strided"}},
      {"aten::expand", {"aten::as_strided"}},
      {"aten::clone", {"aten::empty_like", "aten::copy_"}},
      {"aten::full_like", {"aten::empty_like", "aten::fill_.Scalar"}},
      {"aten::empty_like", {"aten::empty.memory_format", "aten::empty_strided"}},
      {"aten::mul.Scalar", {"aten::mul.Tensor"}},
      {"aten::flatten.using_ints", {"aten::reshape"}},
      {"aten::conv2d", {"aten::convolution"}},
      {"aten::batch_norm", {"aten::native_batch_norm", "aten::clone"}},
      {"aten::max_pool2d", {"aten::max_pool2d_with_indices"}},
      {"aten::adaptive_avg_pool2d", {"aten::_adaptive_avg_pool2d", "aten::mean.dim"}},
  };
  return table;
}

// Whether add_reach finds every operator to which this one may hand its argument.
bool has_known_reach(std::string_view name) {
  constexpr std::string_view kLeaves[] = {"aten::_native_batch_norm_legit_no_training",
                                          "aten::add.Tensor",
                                          "aten::add_.Tensor",
                                          "aten::addmm",
                                          "aten::convolution",
                                          "aten::max_pool2d_with_indices",
                                          "aten::mean.dim",
                                          "aten::relu",
                                          "aten::relu_",
                                          "aten::sym_size.int",
                                          "aten::view"};
  return inner_calls().contains(name) || std::ranges::find(kLeaves, name) != std::end(kLeaves);
}

// Null unless the operator is built in. An Op needs a name that outlives it, so both are kept.
const Op* builtin_named(std::string_view name) {
  const std::shared_ptr<const Operator> op = find_operator(name);
  if (!op || op->owner() != 0) return nullptr;
  static auto& mutex = *new std::mutex;
  static auto& known = *new std::map<std::string, std::optional<Op>>;
  const std::lock_guard lock(mutex);
  auto& [key, handle] = *known.try_emplace(op->name()).first;
  return handle ? &*handle : &handle.emplace(key.c_str());
}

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
  const auto known = [](const auto& target) { return has_known_reach(target->name); };
  if (std::ranges::all_of(graph.targets, known)) return operators;
  // Such a composite may call anything, as relu6 calls hardtanh.
  operators.clear();
  for (const auto& op : list_operators()) {
    const Op* builtin = op->name().starts_with("aten::") ? builtin_named(op->name()) : nullptr;
    if (builtin) operators.push_back(builtin);
  }
  return operators;
}

}  // namespace

void add_reach(std::string_view name, std::vector<const Op*>& operators) {
  const Op* op = builtin_named(name);
  if (!op || std::ranges::find(operators, op) != operators.end()) return;
  operators.push_back(op);
  if (const auto inner = inner_calls().find(name); inner != inner_calls().end()) {
    for (std::string_view callee : inner->second) add_reach(callee, operators);
  }
}

int64_t& fused_node_count() {
  thread_local int64_t count = 0;
  return count;
}

void plan_shortcuts(Graph& graph) {
  const Uses uses(graph);
  const auto whole_graph = channels_last_conditions(graph);
  if (whole_graph) graph.channels_last_needs = *whole_graph;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    if (!graph.nodes[i].target) continue;
    const Chain chain(graph, uses, i);
    std::vector<Shortcut> shortcuts = match_linear(chain);
    if (shortcuts.empty()) shortcuts = match_convolution(chain, false);
    for (Shortcut& shortcut :
         whole_graph ? match_convolution(chain, true) : std::vector<Shortcut>{}) {
      shortcuts.push_back(std::move(shortcut));
    }
    graph.nodes[i].shortcuts.assign(shortcuts.rbegin(), shortcuts.rend());
    if (auto attention = match_attention(graph, uses, i)) {
      graph.nodes[attention->first].shortcuts.push_back(std::move(attention->second));
    }
  }
}

}  // namespace pyinterp::graph
