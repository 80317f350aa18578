#include "graph/guard.h"

#include <algorithm>
#include <map>

#include "dispatch/profiler.h"
#include "dispatch/table_changes.h"
#include "graph/matmul.h"
#include "kernels/inner_calls.h"

namespace pyinterp::graph {
namespace {

class Numbering {
 public:
  NumberedOp operator()(const Op* op) {
    return {op, numbers_.try_emplace(op, numbers_.size()).first->second};
  }

 private:
  std::map<const Op*, size_t> numbers_;
};

void add_once(std::vector<NumberedOp>& operators, const NumberedOp& added) {
  if (std::ranges::count(operators, added.op, &NumberedOp::op) == 0) operators.push_back(added);
}

void split_by_module(Fusion& fusion, std::span<const Node> nodes, Numbering& number) {
  auto& modules = fusion.skipped_by_module;
  std::vector<const Op*> others = std::exchange(fusion.skipped, {});
  for (const Node& node : nodes) {
    if (!node.target) continue;
    auto found = std::ranges::find(modules, node.module, &Fusion::InModule::module);
    if (found == modules.end()) found = modules.insert(found, {node.module, {}});
    for (const NumberedOp& reached : node.target->reach) {
      add_once(found->operators, reached);
      std::erase(others, reached.op);
    }
  }
  // What no node accounts for, such as an operator that the fusion calls, counts in all of them.
  for (Fusion::InModule& module : modules) {
    for (const Op* op : others) add_once(module.operators, number(op));
  }
}

// A precision is registered on the operators that do the multiplying, not on linear or conv2d.
std::vector<NumberedOp> precision_operators(const Node& node) {
  std::vector<NumberedOp> operators;
  for (std::string_view name : {"aten::mm", "aten::addmm", "aten::convolution"}) {
    const auto found = std::ranges::find(node.target->reach, builtin_named(name), &NumberedOp::op);
    if (found != node.target->reach.end()) operators.push_back(*found);
  }
  return operators;
}

// Such as "fused linear+add+gelu".
const char* span_name(std::span<const Node> nodes) {
  constexpr size_t kMostNames = 6;
  std::vector<std::string_view> names;
  for (const Node& node : nodes) {
    if (!node.target || node.results.is_literal()) continue;
    std::string_view name = node.target->name;
    name.remove_prefix(name.find("::") + 2);
    name = name.substr(0, name.find('.'));
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  // A long stretch is best known by how it ends.
  if (names.size() > kMostNames) {
    names.erase(names.begin() + 1, names.end() - (kMostNames - 1));
    names.front() = "...";
  }
  std::string text;
  for (std::string_view name : names) text += concat(text.empty() ? "fused " : "+", name);
  return intern_span_name(text);
}

}  // namespace

void scope_fusions(Graph& graph) {
  Numbering number;
  for (const auto& target : graph.targets) {
    std::vector<const Op*> reach;
    if (target->builtin) add_reach(target->name, reach);
    for (const Op* op : reach) target->reach.push_back(number(op));
  }
  for (size_t first = 0; first < graph.nodes.size(); ++first) {
    for (Fusion& fusion : graph.nodes[first].fusions) {
      const auto nodes = std::span(graph.nodes).subspan(first, fusion.end - first);
      split_by_module(fusion, nodes, number);
      const Node& main_node = fusion.matmul ? *fusion.matmul->node : nodes.front();
      fusion.module = main_node.module;
      if (fusion.matmul || fusion.run_at_precision) {
        fusion.precision_operators = precision_operators(main_node);
      }
      fusion.name = span_name(nodes);
      for (size_t i = first; i < fusion.end; ++i) {
        if (!graph.nodes[i].target) fusion.arithmetic.push_back(i);
      }
    }
  }
}

void Observer::refresh(const ThreadState& thread) {
  const uint64_t changes = table_changes.load();
  const LocalKeys& keys = thread.keys;
  if (changes == table_changes_ && keys.included == included_ && keys.excluded == excluded_) return;
  table_changes_ = changes;
  included_ = keys.included;
  excluded_ = keys.excluded;
  asked_.reset();
}

Observation Observer::observe(const NumberedOp& op) {
  if (op.number >= kRemembered) return op.op->observation();
  if (!asked_[op.number]) {
    asked_[op.number] = true;
    // The first question lets a precision pass, and the second does not.
    plain_[op.number] = op.op->unobserved_anywhere() && op.op->unobserved();
  }
  return plain_[op.number] ? Observation{.observed = false} : op.op->observation();
}

std::optional<Guard> check_guard(const Fusion& fusion, ThreadState& thread,
                                 const NodeScopes& scopes, Observer& observer) {
  observer.refresh(thread);
  // The fusion does not know which of these the nodes would have called, so they must agree.
  std::optional<uint8_t> agreed;
  thread.module_scope = scopes.of(fusion.module);
  for (const NumberedOp& op : fusion.precision_operators) {
    const uint8_t variant = observer.observe(op).variant;
    if (agreed && *agreed != variant) return std::nullopt;
    agreed = variant;
  }
  const uint8_t variant = agreed.value_or(0);
  Guard guard{nn::precision_of_variant(variant)};

  const Matmul* matmul = fusion.matmul.get();
  const Op* may_have_hooks =
      matmul && matmul->is_bare ? matmul->node->target->reach[0].op : nullptr;
  for (const auto& [module, operators] : fusion.skipped_by_module) {
    thread.module_scope = scopes.of(module);
    for (const NumberedOp& op : operators) {
      const Observation seen = observer.observe(op);
      if (seen.observed || (seen.variant != 0 && seen.variant != variant)) return std::nullopt;
      if (!seen.has_hooks) continue;
      if (op.op != may_have_hooks) return std::nullopt;
      guard.runs_hooks = true;
    }
  }
  return guard;
}

}  // namespace pyinterp::graph
