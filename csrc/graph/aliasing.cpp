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

// In training these write to their running statistics, though their schemas do not say so.
bool updates_statistic(const Schema& schema, const std::vector<Operand>& args, size_t index) {
  constexpr std::string_view kNames[] = {"aten::batch_norm", "aten::native_batch_norm",
                                         "aten::instance_norm"};
  if (std::ranges::find(kNames, schema.name) == std::end(kNames)) return false;
  if (!schema.arguments[index].name.starts_with("running_")) return false;
  const Operand& training = args[5];
  return !training.is_literal() || training.value != Value(false);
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
    const bool written = type.is_written() || updates_statistic(schema, args, i);
    if (shared || written) fn(args[i], shared, written);
  }
}

// The same for a node. An operator that is not built in has the calling interpreter's schema.
template <class Fn>
void for_each_effect(const Node& node, const Fn& fn) {
  if (node.target->builtin) return for_each_effect(node.target->builtin->schema(), node.args, fn);
  const std::shared_ptr<const Operator> op = node.target->resolve();
  if (!op) return;
  std::vector<Operand> args;
  try {
    args = bind_arguments(op->schema(), node.args, node.keywords);
  } catch (const Error&) {
    return;  // Running the node reports this.
  }
  for_each_effect(op->schema(), args, fn);
}

// Whether a node for which sometimes_copies() holds leaves this weight uncopied.
bool keeps_memory(const Node& node, const Tensor& weight) {
  const std::string& name = node.target->builtin->schema().name;
  if (name.ends_with("dropout") || name == "aten::type_as") return false;
  if (name != "aten::to") return weight.is_contiguous();
  const Value unchanged[] = {{}, false, weight.dtype(), Device::CPU, Layout::Strided};
  return std::all_of(node.args.begin() + 1, node.args.end(), [&](const Operand& arg) {
    return arg.is_literal() && std::ranges::count(unchanged, arg.value) > 0;
  });
}

// The operands of control flow, in the order of its bodies' parameters.
std::vector<const Operand*> body_operands(const Node& node) {
  std::vector<const Operand*> operands;
  for (const Operand& list : node.args) {
    for (const Operand& item : list.items) operands.push_back(&item);
  }
  return operands;
}

// A source is a slot that no node fills: an argument or a weight. This gives those that the graph
// certainly writes to, through views or not, and adds the weights among them to `weights`.
std::set<size_t> find_written_sources(const Graph& graph, std::set<size_t>& weights) {
  std::vector<size_t> source(graph.slots, kNone);
  for (size_t slot = 0; slot < graph.arguments; ++slot) source[slot] = slot;
  for (const WeightSlot& weight : graph.weights) source[weight.slot] = weight.slot;

  std::set<size_t> written;
  const auto note_write = [&](size_t slot) {
    if (source[slot] != kNone) written.insert(source[slot]);
  };
  for (const Node& node : graph.nodes) {
    if (!node.target) continue;
    for (const Graph& body : node.bodies) {
      const std::vector<const Operand*> operands = body_operands(node);
      for (size_t slot : find_written_sources(body, weights)) {
        if (slot < body.arguments) operands[slot]->for_each_slot(note_write);
      }
    }
    if (node.target->builtin && sometimes_copies(node.target->builtin->schema())) {
      const Tensor weight = graph.exported_weight(node.args[0]);
      if (!weight.defined() || !keeps_memory(node, weight)) continue;
    }
    for_each_effect(node, [&](const Operand& arg, bool shared, bool is_written) {
      if (is_written) arg.for_each_slot(note_write);
      if (!shared || !arg.is_slot()) return;
      node.results.for_each_slot([&](size_t result) { source[result] = source[arg.slot]; });
    });
  }
  for (size_t slot : written) {
    if (const WeightSlot* weight = graph.weight_in(slot)) weights.insert(weight->index);
  }
  return written;
}

/// Disjoint sets of slots.
class Groups {
 public:
  explicit Groups(size_t count) : parent_(count) { std::iota(parent_.begin(), parent_.end(), 0); }
  size_t find(size_t i) {
    while (parent_[i] != i) {
      parent_[i] = parent_[parent_[i]];
      i = parent_[i];
    }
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

std::set<size_t> written_weights(const Graph& graph) {
  std::set<size_t> weights;
  find_written_sources(graph, weights);
  return weights;
}

const Operand* returned_argument(const Node& node) {
  if (!node.target || !node.target->builtin || !node.results.is_slot()) return nullptr;
  const Schema& schema = node.target->builtin->schema();
  if (schema.returns.size() != 1 || !schema.returns[0].type.is_written()) return nullptr;
  for (size_t i = 0; i < node.args.size(); ++i) {
    if (schema.arguments[i].type.is_written()) return &node.args[i];
  }
  return nullptr;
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
    for_each_effect(node, note);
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
