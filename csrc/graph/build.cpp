// From a description to a Plan. Nothing in the description is trusted.
#include <unordered_map>

#include "dispatch/registry_state.h"
#include "graph/aliasing.h"
#include "graph/matmul.h"
#include "graph/modules.h"
#include "graph/weights.h"

namespace pyinterp::graph {
namespace {

using Tag = Value::Tag;

/// How deep modules may nest.
constexpr int kMaxModuleDepth = 256;

const Value* find_field(const Value& dict, std::string_view name) {
  const Args items = dict.items();
  for (size_t i = 0; i + 1 < items.size(); i += 2) {
    if (items[i].to_string() == name) return &items[i + 1];
  }
  return nullptr;
}

const Value& field(const Value& dict, std::string_view name) {
  const Value* found = find_field(dict, name);
  PYINTERP_CHECK_AS(Value, found, "the program's description has no '", name, "'");
  return *found;
}

Args optional_list(const Value& dict, std::string_view name) {
  const Value* found = find_field(dict, name);
  return found ? found->items() : Args();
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

// An index into the first `count` calls of modules, or kNone for None.
size_t call_index(const Value* value, size_t count) {
  if (!value || value->is_none()) return kNone;
  const int64_t index = value->to_int();
  PYINTERP_CHECK_AS(Value, index >= 0 && std::cmp_less(index, count), "there is no module ", index);
  return static_cast<size_t>(index);
}

Operand slot(size_t index) {
  Operand result;
  result.kind = Operand::Kind::Slot;
  result.slot = index;
  return result;
}

Operand call(std::string_view name, std::vector<Operand> args) {
  Operand result;
  result.kind = Operand::Kind::Call;
  result.function = &find_function(name, args.size());
  result.items = std::move(args);
  return result;
}

// Reads nested lists, tuples and dicts, giving each name in them to `named`.
template <class Fn>
Operand tree(const Value& value, const Fn& named, int depth = 0) {
  check_nesting(depth);
  if (value.tag() == Tag::Bytes) return named(value.to_string());
  const bool is_complex_number = value.is_tensor() && value.to_tensor().is_wrapped_number();
  if (is_complex_number) return value;
  PYINTERP_CHECK_AS(Type, !value.is_tensor() && value.tag() != Tag::Pickled,
                    "a program holds only tensors, numbers, strings, and containers of them");
  if (!value.has_items()) return value;
  Operand result;
  result.kind = Operand::Kind::Sequence;
  result.tag = value.tag();
  for (const Value& item : value.items()) result.items.push_back(tree(item, named, depth + 1));
  return result;
}

struct ControlFlowForm {
  std::string_view name;
  ControlFlow kind;
  size_t args;
  size_t bodies;
};

const ControlFlowForm* control_flow_named(std::string_view name) {
  static constexpr ControlFlowForm kForms[] = {{"cond", ControlFlow::Cond, 2, 2},
                                               {"while_loop", ControlFlow::WhileLoop, 2, 2},
                                               {"scan", ControlFlow::Scan, 3, 1},
                                               {"map", ControlFlow::Map, 2, 1}};
  const auto found = std::ranges::find(kForms, name, &ControlFlowForm::name);
  return found == std::end(kForms) ? nullptr : found;
}

void check_control_flow(const Node& node, const ControlFlowForm& form) {
  PYINTERP_CHECK_AS(Value, node.args.size() == form.args && node.keywords.empty(), form.name,
                    " takes ", form.args, " arguments");
  PYINTERP_CHECK_AS(Value, node.bodies.size() == form.bodies, form.name, " takes ", form.bodies,
                    " bodies, not ", node.bodies.size());
  size_t operands = 0;
  for (size_t i = 0; i < node.args.size(); ++i) {
    const bool is_list = node.args[i].kind == Operand::Kind::Sequence;
    const bool is_predicate = form.kind == ControlFlow::Cond && i == 0;
    PYINTERP_CHECK_AS(Value, is_list != is_predicate, "argument ", i, " of ", form.name,
                      is_predicate ? " must not be a list" : " must be a list");
    operands += node.args[i].items.size();
  }
  for (const Graph& body : node.bodies) {
    PYINTERP_CHECK_AS(Value, body.arguments == operands, "a body of ", form.name, " takes ",
                      body.arguments, " values, but is given ", operands);
    PYINTERP_CHECK_AS(Value, body.result.kind == Operand::Kind::Sequence, "a body of ", form.name,
                      " must give a list");
  }
}

bool is_builtin(const Operator& op) {
  const std::string& name = op.name();
  return op.owner() == 0 &&
         (name.starts_with("aten::") || name.starts_with("quantized_decomposed::"));
}

using WeightIndices = std::unordered_map<std::string_view, size_t>;

size_t weight_index(const WeightIndices& indices, std::string_view name) {
  const auto found = indices.find(name);
  PYINTERP_CHECK_AS(Value, found != indices.end(), "there is no weight '", name, "'");
  return found->second;
}

/// Builds one graph: the program's own, or a body of control flow.
class GraphBuilder {
 public:
  GraphBuilder(const Plan& plan, const WeightIndices& weights, Graph& graph)
      : plan_(plan), weights_(weights), graph_(graph) {}

  /// Call it for every argument before anything else.
  void add_argument(const Value& name) {
    PYINTERP_CHECK_AS(Value, name.tag() == Tag::Bytes, "an input must be the name of a value");
    define(name);
    ++graph_.arguments;
  }

  void add_nodes_and_result(const Value& description) {
    const Args nodes = field(description, "nodes").items();
    graph_.nodes.reserve(nodes.size());
    for (const Value& node : nodes) add_node(node);
    graph_.result = operand(field(description, "result"));
  }

  Operand operand(const Value& value) {
    return tree(value, [&](std::string_view name) {
      const auto found = slots_.find(name);
      if (found != slots_.end()) return slot(found->second);
      PYINTERP_CHECK_AS(Value, name.starts_with('@'), "value '", name,
                        "' is used before it is defined");
      const size_t index = weight_index(weights_, name.substr(1));
      graph_.weights.push_back({graph_.slots, index, plan_.weights[index].second});
      return new_slot(name);
    });
  }

  Operand expression(const Value& value, int depth = 0) {
    check_nesting(depth);
    if (value.tag() != Tag::Tuple || value.items().empty()) return operand(value);
    std::vector<Operand> args;
    for (const Value& arg : value.items().subspan(1)) args.push_back(expression(arg, depth + 1));
    return call(value.items()[0].to_string(), std::move(args));
  }

 private:
  void add_node(const Value& description) {
    Node node;
    node.call = call_index(find_field(description, "module"), plan_.calls.size());
    if (node.call == kNone) node.call = outer_call_;
    if (node.call != kNone) node.module = plan_.calls[node.call].module;

    const std::string_view name = field(description, "target").to_string();
    for (const Value& arg : field(description, "args").items()) node.args.push_back(operand(arg));
    for_each_pair(field(description, "kwargs"), [&](std::string_view key, const Value& arg) {
      node.keywords.push_back({std::string(key), operand(arg)});
    });
    if (const ControlFlowForm* form = control_flow_named(name)) {
      node.target = &target(name);
      for (const Value& body : field(description, "bodies").items()) add_body(node, body);
      check_control_flow(node, *form);
      graph_.control_flow_nodes.push_back(graph_.nodes.size());
    } else if (name.find("::") == name.npos) {
      node.args = {call(name, std::move(node.args))};
    } else {
      node.target = &target(name);
      if (const auto& op = node.target->builtin) {
        node.args = bind_arguments(op->schema(), std::move(node.args), node.keywords);
        node.keywords.clear();
      }
    }
    node.must_pass_through = find_field(description, "must_pass_through") != nullptr;
    if (const Value& autocast = field(description, "autocast"); !autocast.is_none()) {
      node.autocast.emplace();
      if (autocast.tag() == Tag::DType) node.autocast->dtype = autocast.to_dtype();
    }
    node.takes_last_row = find_field(description, "takes_last_row") != nullptr;
    node.results = define(field(description, "results"));
    graph_.nodes.push_back(std::move(node));
  }

  void add_body(Node& node, const Value& description) {
    GraphBuilder builder(plan_, weights_, node.bodies.emplace_back());
    builder.outer_call_ = node.call;
    builder.depth_ = depth_ + 1;
    check_nesting(builder.depth_);
    for (const Value& name : field(description, "parameters").items()) builder.add_argument(name);
    builder.add_nodes_and_result(description);
  }

  const Target& target(std::string_view name) {
    const Target*& known = targets_[name];
    if (known) return *known;
    Target& added = *graph_.targets.emplace_back(std::make_unique<Target>());
    known = &added;
    added.name = name;
    if (const ControlFlowForm* form = control_flow_named(name)) {
      added.control_flow = form->kind;
      return added;
    }
    added.entry = &RegistryLock().entry(name);
    const std::shared_ptr<const Operator> op = find_operator(name);
    if (op && is_builtin(*op)) added.builtin = op;
    return added;
  }

  Operand define(const Value& names) {
    return tree(names, [&](std::string_view name) { return new_slot(name); });
  }

  Operand new_slot(std::string_view name) {
    const bool is_new = slots_.emplace(name, graph_.slots).second;
    PYINTERP_CHECK_AS(Value, is_new, "value '", name, "' is defined twice");
    graph_.slot_names.push_back(name);
    return slot(graph_.slots++);
  }

  const Plan& plan_;
  const WeightIndices& weights_;
  Graph& graph_;
  /// For a body, the call of a module in which its control flow is.
  size_t outer_call_ = kNone;
  int depth_ = 0;
  std::unordered_map<std::string_view, size_t> slots_;
  std::unordered_map<std::string_view, const Target*> targets_;
};

Value with_frozen_weights(const Value& description) {
  std::vector<Value> fields;
  for_each_pair(description, [&](std::string_view name, const Value& value) {
    fields.emplace_back(name);
    fields.push_back(name == "weights" ? frozen_copies(value) : value);
  });
  return Value::sequence(Tag::Dict, std::move(fields));
}

void read_modules(Plan& plan) {
  std::vector<int> depths;
  for (const Value& entry : optional_list(plan.description, "modules")) {
    const size_t parent = call_index(&field(entry, "parent"), plan.calls.size());
    const bool is_outermost = parent == kNone;
    depths.push_back(is_outermost ? 1 : depths[parent] + 1);
    PYINTERP_CHECK_AS(Value, depths.back() <= kMaxModuleDepth, "modules are nested more than ",
                      kMaxModuleDepth, " deep");
    const Module& module =
        intern_module(is_outermost ? nullptr : plan.calls[parent].module,
                      field(entry, "path").to_string(), field(entry, "type").to_string());
    const Value* obstacle = find_field(entry, "obstacle");
    plan.calls.push_back({&module, parent, std::string(obstacle ? obstacle->to_string() : "")});
  }
}

void read_signature(Plan& plan, GraphBuilder& builder) {
  const Value& description = plan.description;
  for (const Value& input : field(description, "inputs").items()) {
    plan.inputs.push_back({std::string(field(input, "name").to_string()),
                           Box<std::optional<DType>>::from(field(input, "dtype")),
                           static_cast<int64_t>(field(input, "shape").items().size())});
    builder.add_argument(field(input, "value"));
  }
  for_each_pair(field(description, "parameters"), [&](std::string_view name, const Value& tree) {
    plan.parameters.push_back({std::string(name), builder.operand(tree)});
  });
  PYINTERP_CHECK_AS(Value, plan.graph.weights.empty(), "a weight cannot be a parameter");
  for (const Value& check : field(description, "checks").items()) {
    plan.checks.push_back({builder.expression(field(check, "condition")),
                           std::string(field(check, "message").to_string())});
  }
}

// State is every weight that shares its storage with one that is written.
void find_state(Plan& plan, const WeightIndices& indices) {
  std::set<size_t> written = written_weights(plan.graph);
  for (const Value& name : optional_list(plan.description, "state")) {
    written.insert(weight_index(indices, name.to_string()));
  }
  std::set<const Storage*> storages;
  for (size_t index : written) storages.insert(&plan.weights[index].second.storage());
  for (size_t index = 0; index < plan.weights.size(); ++index) {
    if (storages.contains(&plan.weights[index].second.storage())) plan.state.push_back(index);
  }
}

void plan_frees(Graph& graph) {
  std::vector<size_t> last_use(graph.slots, kNone);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const auto use = [&](size_t slot) { last_use[slot] = i; };
    graph.nodes[i].for_each_read(use);
    graph.nodes[i].results.for_each_slot(use);
  }
  graph.result.for_each_slot([&](size_t slot) { last_use[slot] = kNone; });
  for (const WeightSlot& weight : graph.weights) last_use[weight.slot] = kNone;
  for (size_t slot = 0; slot < graph.slots; ++slot) {
    if (last_use[slot] != kNone) graph.nodes[last_use[slot]].dead.push_back(slot);
  }
}

// Works out all that follows from the nodes. `outer` is the module of a body's control flow.
void complete(const Plan& plan, Graph& graph, const Module* outer) {
  for (WeightSlot& weight : graph.weights) {
    weight.is_state = std::ranges::binary_search(plan.state, weight.index);
  }
  for (Node& node : graph.nodes) {
    for (Graph& body : node.bodies) complete(plan, body, node.module);
  }
  plan_frees(graph);
  graph.cuts = find_cuts(graph, plan.calls, outer);
  plan_fusions(graph);
  scope_fusions(graph);
}

bool has_matmuls(const Graph& graph) {
  const auto multiplies_a_weight = [&](const Fusion& fusion) {
    return fusion.matmul && graph.exported_weight(*fusion.matmul->weight).defined();
  };
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return std::ranges::any_of(node.fusions, multiplies_a_weight);
  });
}

}  // namespace

std::shared_ptr<const Plan> build_plan(const Value& description) {
  auto plan = std::make_shared<Plan>();
  plan->description = with_frozen_weights(description);
  WeightIndices indices;
  for_each_pair(field(plan->description, "weights"),
                [&](std::string_view name, const Value& value) {
                  indices.emplace(name, plan->weights.size());
                  plan->weights.emplace_back(name, value.to_tensor());
                });
  read_modules(*plan);
  GraphBuilder builder(*plan, indices, plan->graph);
  read_signature(*plan, builder);
  builder.add_nodes_and_result(plan->description);
  find_state(*plan, indices);
  complete(*plan, plan->graph, nullptr);
  plan->has_matmuls = has_matmuls(plan->graph);
  return plan;
}

}  // namespace pyinterp::graph
