// From a description to a Graph. Nothing in the description is trusted.
#include <unordered_map>

#include "dispatch/registry_state.h"
#include "graph/aliasing.h"
#include "graph/graph.h"

namespace pyinterp::graph {
namespace {

using Tag = Value::Tag;

const Value& field(const Value& dict, std::string_view name) {
  const Args items = dict.items();
  for (size_t i = 0; i + 1 < items.size(); i += 2) {
    if (items[i].to_string() == name) return items[i + 1];
  }
  fail(ErrorKind::Value, "the program's description has no '", name, "'");
}

template <class Fn>
void for_each_pair(const Value& dict, const Fn& fn) {
  const Args items = dict.items();
  for (size_t i = 0; i + 1 < items.size(); i += 2) fn(items[i].to_string(), items[i + 1]);
}

void check_nesting(int depth) {
  PYINTERP_CHECK_AS(Value, depth <= kMaxNesting, "values are nested more than ", kMaxNesting,
                    " deep");
}

class Builder {
 public:
  explicit Builder(Graph& graph) : graph_(graph) {}

  void read(const Value& description) {
    for_each_pair(field(description, "weights"), [&](std::string_view name, const Value& weight) {
      weights_.emplace(name, weight.to_tensor());
    });
    for (const Value& input : field(description, "inputs").items()) add_input(input);
    for_each_pair(field(description, "parameters"), [&](std::string_view name, const Value& tree) {
      graph_.parameters.push_back({std::string(name), operand(tree)});
    });
    for (const Value& check : field(description, "checks").items()) {
      graph_.checks.push_back({expression(field(check, "condition")),
                               std::string(field(check, "message").to_string())});
    }
    for (const Value& node : field(description, "nodes").items()) add_node(node);
    graph_.result = operand(field(description, "result"));
    refuse_weight_writes();
  }

 private:
  void add_input(const Value& input) {
    const Value& dtype = field(input, "dtype");
    graph_.inputs.push_back({std::string(field(input, "name").to_string()),
                             Box<std::optional<DType>>::from(dtype),
                             static_cast<int64_t>(field(input, "shape").items().size())});
    define(field(input, "value"));
  }

  void add_node(const Value& description) {
    Node node;
    const std::string_view name = field(description, "target").to_string();
    for (const Value& arg : field(description, "args").items()) node.args.push_back(operand(arg));
    for_each_pair(field(description, "kwargs"), [&](std::string_view key, const Value& arg) {
      node.keywords.push_back({std::string(key), operand(arg)});
    });
    if (name.find("::") == name.npos) {
      node.args = {call(name, std::move(node.args))};
    } else {
      node.target = &target(name);
      if (const auto& op = node.target->builtin) {
        node.args = bind_arguments(op->schema(), std::move(node.args), node.keywords);
        node.keywords.clear();
      }
    }
    if (const Value& autocast = field(description, "autocast"); !autocast.is_none()) {
      node.autocast.emplace();
      if (autocast.tag() == Tag::DType) node.autocast->dtype = autocast.to_dtype();
    }
    node.results = define(field(description, "results"));
    graph_.nodes.push_back(std::move(node));
  }

  const Target& target(std::string_view name) {
    const Target*& known = targets_[name];
    if (!known) {
      std::shared_ptr<const Operator> op = find_operator(name);
      if (op && !is_builtin(*op)) op = nullptr;
      const OperatorEntry* entry = &RegistryLock().entry(name);
      known = graph_.targets.emplace_back(new Target{std::string(name), op, entry}).get();
    }
    return *known;
  }

  static bool is_builtin(const Operator& op) {
    return op.owner() == 0 && op.name().starts_with("aten::");
  }

  static Operand slot(size_t index) {
    Operand result;
    result.kind = Operand::Kind::Slot;
    result.slot = index;
    return result;
  }

  static Operand call(std::string_view name, std::vector<Operand> args) {
    Operand result;
    result.kind = Operand::Kind::Call;
    result.function = &find_function(name, args.size());
    result.items = std::move(args);
    return result;
  }

  // Reads nested lists, tuples and dicts, giving each name in them to `named`.
  template <class Fn>
  static Operand tree(const Value& value, const Fn& named, int depth = 0) {
    check_nesting(depth);
    if (value.tag() == Tag::Bytes) return named(value.to_string());
    PYINTERP_CHECK_AS(Type, !value.is_tensor() && value.tag() != Tag::Pickled,
                      "a program holds only tensors, numbers, strings, and containers of them");
    if (!value.has_items()) return value;
    Operand result;
    result.kind = Operand::Kind::Sequence;
    result.tag = value.tag();
    for (const Value& item : value.items()) result.items.push_back(tree(item, named, depth + 1));
    return result;
  }

  Operand define(const Value& names) {
    return tree(names, [&](std::string_view name) {
      PYINTERP_CHECK_AS(Value, slots_.emplace(name, graph_.slots).second, "value '", name,
                        "' is defined twice");
      return slot(graph_.slots++);
    });
  }

  Operand operand(const Value& value) const {
    return tree(value, [&](std::string_view name) {
      if (name.starts_with('@')) {
        const auto weight = weights_.find(name.substr(1));
        PYINTERP_CHECK_AS(Value, weight != weights_.end(), "there is no weight '", name.substr(1),
                          "'");
        return Operand(weight->second);
      }
      const auto found = slots_.find(name);
      PYINTERP_CHECK_AS(Value, found != slots_.end(), "value '", name,
                        "' is used before it is defined");
      return slot(found->second);
    });
  }

  Operand expression(const Value& value, int depth = 0) const {
    check_nesting(depth);
    if (value.tag() != Tag::Tuple || value.items().empty()) return operand(value);
    std::vector<Operand> args;
    for (const Value& arg : value.items().subspan(1)) args.push_back(expression(arg, depth + 1));
    return call(value.items()[0].to_string(), std::move(args));
  }

  void refuse_weight_writes() const {
    const std::optional<WeightWrite> write = find_weight_write(graph_);
    if (!write) return;
    std::string_view name = "a constant";
    for (const auto& [key, weight] : weights_) {
      if (weight.is_same(write->weight)) name = key;
    }
    fail(ErrorKind::NotImplemented, "buffer mutation is not supported, because all interpreters ",
         "share a program's tensors: ", write->operator_name, " writes to '", name, "'");
  }

  Graph& graph_;
  std::unordered_map<std::string_view, size_t> slots_;
  std::unordered_map<std::string_view, Tensor> weights_;
  std::unordered_map<std::string_view, const Target*> targets_;
};

// A traced function's constants still belong to its caller, so the program takes copies.
Value with_frozen_weights(const Value& description) {
  std::vector<Value> weights, fields;
  for_each_pair(field(description, "weights"), [&](std::string_view name, const Value& value) {
    const Tensor& tensor = value.to_tensor();
    PYINTERP_CHECK_AS(Type, tensor.device() == Device::CPU && !tensor.subclass(),
                      "a program's constants must be plain CPU tensors");
    weights.emplace_back(name);
    weights.emplace_back(tensor.storage().frozen() ? tensor.alias() : tensor.deep_copy().freeze());
  });
  for_each_pair(description, [&](std::string_view name, const Value& value) {
    fields.emplace_back(name);
    fields.push_back(name == "weights" ? Value::sequence(Tag::Dict, weights) : value);
  });
  return Value::sequence(Tag::Dict, std::move(fields));
}

void plan_frees(Graph& graph) {
  constexpr size_t kNever = -1;
  std::vector<size_t> last(graph.slots, kNever);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const auto touch = [&](size_t slot) { last[slot] = i; };
    graph.nodes[i].for_each_read(touch);
    graph.nodes[i].results.for_each_slot(touch);
  }
  graph.result.for_each_slot([&](size_t slot) { last[slot] = kNever; });
  for (size_t slot = 0; slot < graph.slots; ++slot) {
    if (last[slot] != kNever) graph.nodes[last[slot]].dead.push_back(slot);
  }
}

}  // namespace

std::unique_ptr<Graph> build_graph(const Value& description) {
  auto graph = std::make_unique<Graph>();
  graph->description = with_frozen_weights(description);
  Builder(*graph).read(graph->description);
  plan_frees(*graph);
  plan_shortcuts(*graph);
  return graph;
}

}  // namespace pyinterp::graph
