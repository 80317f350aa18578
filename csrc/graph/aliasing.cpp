#include "graph/aliasing.h"

#include <algorithm>
#include <numeric>

namespace pyinterp::graph {
namespace {

bool is_annotated(const Type& type) {
  return type.alias || std::ranges::any_of(type.elements, is_annotated);
}

// These return their argument or a copy of it, depending on its dtype, strides or a flag.
bool sometimes_copies(const Schema& schema) {
  constexpr std::string_view kNames[] = {"aten::to",
                                         "aten::type_as",
                                         "aten::contiguous",
                                         "aten::reshape",
                                         "aten::flatten",
                                         "aten::ravel",
                                         "aten::reshape_as",
                                         "aten::dropout",
                                         "aten::feature_dropout",
                                         "aten::alpha_dropout",
                                         "aten::feature_alpha_dropout"};
  return std::ranges::find(kNames, schema.name) != std::end(kNames);
}

// Calls `fn(operand, shared, written)` for each argument whose memory the node shares or writes.
template <class Fn>
void for_each_effect(const Schema& schema, const std::vector<Operand>& args, const Fn& fn) {
  const bool returns_alias = std::ranges::any_of(
      schema.returns, [](const Argument& result) { return is_annotated(result.type); });
  for (size_t i = 0; i < args.size(); ++i) {
    const Type& type = schema.arguments[i].type;
    const bool shared =
        (returns_alias && is_annotated(type)) || (i == 0 && sometimes_copies(schema));
    if (shared || type.is_written()) fn(args[i], shared, type.is_written());
  }
}

class Groups {
 public:
  explicit Groups(size_t count) : parent_(count) { std::iota(parent_.begin(), parent_.end(), 0); }
  size_t find(size_t i) {
    while (parent_[i] != i) i = parent_[i] = parent_[parent_[i]];
    return i;
  }
  void join(size_t a, size_t b) { parent_[find(a)] = find(b); }

 private:
  std::vector<size_t> parent_;
};

}  // namespace

bool returns_view(const Schema& schema) {
  return std::ranges::any_of(schema.returns, [](const Argument& result) {
    return is_annotated(result.type) && !result.type.is_written();
  });
}

std::optional<WeightWrite> find_weight_write(const Graph& graph) {
  std::vector<Tensor> viewed(graph.slots);
  std::optional<WeightWrite> found;
  for (const Node& node : graph.nodes) {
    if (!node.target || !node.target->builtin) continue;
    const Schema& schema = node.target->builtin->schema();
    if (sometimes_copies(schema)) continue;
    for_each_effect(schema, node.args, [&](const Operand& arg, bool shared, bool written) {
      Tensor weight = arg.is_slot() ? viewed[arg.slot] : Tensor();
      if (arg.value.is_tensor()) weight = arg.value.to_tensor();
      if (!weight.defined()) return;
      if (written) found = {weight, node.target->name};
      if (shared) node.results.for_each_slot([&](size_t slot) { viewed[slot] = weight; });
    });
    if (found) break;
  }
  return found;
}

std::vector<bool> written_afterwards(const Graph& graph) {
  Groups groups(graph.slots);
  std::vector<std::pair<size_t, size_t>> writes;  // A node, and a slot that it writes.
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    if (!node.target) continue;
    const auto note = [&](const Operand& arg, bool shared, bool written) {
      arg.for_each_slot([&](size_t slot) {
        if (written) writes.emplace_back(i, slot);
        if (shared) node.results.for_each_slot([&](size_t result) { groups.join(result, slot); });
      });
    };
    if (node.target->builtin) {
      for_each_effect(node.target->builtin->schema(), node.args, note);
    } else if (const auto op = node.target->resolve()) {
      for_each_effect(op->schema(), bind_arguments(op->schema(), node.args, node.keywords), note);
    }
  }
  std::vector<size_t> last_write(graph.slots);
  for (const auto& [node, slot] : writes) last_write[groups.find(slot)] = node;
  std::vector<bool> written(graph.nodes.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    graph.nodes[i].results.for_each_slot([&](size_t slot) {
      if (last_write[groups.find(slot)] > i) written[i] = true;
    });
  }
  return written;
}

}  // namespace pyinterp::graph
