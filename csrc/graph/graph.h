// The inside of a Program.
#pragma once

#include "dispatch/module_scope.h"
#include "graph/fusion.h"
#include "graph/operand.h"
#include "pyinterp/operator.h"

namespace pyinterp::graph {

/// How deep lists, dicts and expressions may nest.
inline constexpr int kMaxNesting = 32;

/// Stands for no index.
inline constexpr size_t kNone = -1;

enum class ControlFlow : uint8_t { None, Cond, WhileLoop, Scan, Map };

/// An operator that the graph names, or a kind of control flow.
struct Target {
  std::string name;
  /// Null unless it is built in. Any other is looked up in each run, since each interpreter may
  /// have its own definition.
  std::shared_ptr<const Operator> builtin;
  /// Null for control flow.
  const OperatorEntry* entry = nullptr;
  /// For a built-in operator, its own handle and then those of the operators that it calls.
  std::vector<NumberedOp> reach;
  ControlFlow control_flow = ControlFlow::None;

  /// The calling interpreter's definition, or null. It takes no lock.
  std::shared_ptr<const Operator> resolve() const;
};

/// What an inlined autocast block does to the calls inside it.
struct Autocast {
  std::optional<DType> dtype;  ///< Empty turns autocast off.
};

struct Node {
  /// Null for arithmetic on sizes, whose one argument is the expression.
  const Target* target = nullptr;
  /// For a built-in operator, every argument of its schema, and there are no keywords.
  std::vector<Operand> args;
  std::vector<Keyword> keywords;
  /// A Slot, a Sequence of results, or a Literal for a result that is dropped.
  Operand results;
  std::optional<Autocast> autocast;
  /// Whether it is a decoder's choice of its last position, which a run that scores leaves out.
  bool takes_last_row = false;
  /// The innermost module around it, or null.
  const Module* module = nullptr;
  /// Which call of that module, as an index into Plan::calls.
  size_t call = kNone;
  /// Whether it returns its first argument, and the graph may read its result in that one's place.
  bool must_pass_through = false;
  /// The subgraphs of control flow.
  std::vector<Graph> bodies;
  /// The slots that nothing reads after this node.
  std::vector<size_t> dead;
  /// Faster ways to run this node and some that follow it, the longest first.
  std::vector<Fusion> fusions;

  bool is(std::string_view name) const { return target && target->builtin && target->name == name; }

  template <class Fn>
  void for_each_read(const Fn& fn) const {
    for (const Operand& arg : args) arg.for_each_slot(fn);
    for (const Keyword& keyword : keywords) keyword.operand.for_each_slot(fn);
  }
};

/// A tensor or number that the caller supplies. Input i is in slot i.
struct Input {
  std::string name;
  std::optional<DType> dtype;  ///< Empty for a number.
  int64_t rank = 0;
};

/// A condition on the inputs.
struct Check {
  Operand condition;
  std::string message;
};

/// The nodes of one call of a module, which an override of the module replaces.
struct Cut {
  const Module* module = nullptr;
  /// Why it cannot be replaced. Unless this is empty, the rest means nothing.
  std::string obstacle;
  size_t first = 0;
  size_t end = 0;
  /// The slots that its nodes read from outside, weights and state apart, in order of first use.
  std::vector<size_t> inputs;
  struct Output {
    size_t slot;
    bool is_tensor;  ///< False if it is something else, or if the schema is not known.
  };
  /// The slots that it fills and that are read afterwards, in the order made.
  std::vector<Output> outputs;
  /// Its nodes that only compute or check sizes, and can still do so once it has been replaced.
  std::vector<size_t> size_nodes;
  /// Slots that are read afterwards and hold state that it wrote in place, with the state's slot.
  std::vector<std::pair<size_t, size_t>> written_state;
};

/// A slot that holds one of the program's weights. It is filled when a run starts, so the variants
/// of a program, and its instances, all use one graph.
struct WeightSlot {
  size_t slot;
  size_t index;  ///< Into Weights::tensors.
  Tensor exported;
  bool is_state = false;
};

/// The nodes of a program, or of a body of control flow.
struct Graph {
  std::vector<std::unique_ptr<Target>> targets;
  std::vector<Node> nodes;
  Operand result;
  size_t slots = 0;
  /// The graph's arguments go in the first slots.
  size_t arguments = 0;
  std::vector<size_t> control_flow_nodes;
  /// By slot. They point into the description.
  std::vector<std::string_view> slot_names;
  /// In order of their slots.
  std::vector<WeightSlot> weights;
  /// In order of their first nodes, and each before those inside it.
  std::vector<Cut> cuts;
  /// The operators that must be unobserved for any fusion to leave its result channels-last.
  std::vector<const Op*> channels_last_needs;

  /// Null unless `slot` holds a weight or state.
  const WeightSlot* weight_in(size_t slot) const;
  /// For matching patterns: a tensor with the shape and dtype of the weight that `operand` names.
  /// Undefined if it names no weight, or state. A run may have other values in that slot.
  Tensor exported_weight(const Operand& operand) const;

  /// Calls `fn` for this graph and for every body inside it.
  template <class Fn>
  void for_each_graph(const Fn& fn) const {
    fn(*this);
    for (size_t index : control_flow_nodes) {
      for (const Graph& body : nodes[index].bodies) body.for_each_graph(fn);
    }
  }
};

/// One call of a module, as the description lists them.
struct ModuleCall {
  const Module* module;
  size_t parent;  ///< An earlier call, or kNone.
  /// Why the description forbids replacing it, or empty.
  std::string obstacle;
};

/// All of a program but the values of its weights.
struct Plan {
  Value description;
  std::vector<Input> inputs;
  /// Each is an input's Slot, a Sequence of such, or the Literal that export fixed it to.
  std::vector<Keyword> parameters;
  std::vector<Check> checks;
  std::vector<ModuleCall> calls;
  /// The weights of the description, in its order.
  std::vector<std::pair<std::string_view, Tensor>> weights;
  /// The indices of those that are state, in order.
  std::vector<size_t> state;
  Graph graph;
  /// Whether `graph` has matmuls with weights, which a batch of runs could share.
  bool has_matmuls = false;
};

/// Reads the description that pyinterp/_program/description.py defines.
std::shared_ptr<const Plan> build_plan(const Value& description);

/// Puts the caller's arguments in `frame`, borrowed. Throws unless they are what the program takes.
void bind_inputs(const Plan& plan, Args positional, Args keywords, Frame& frame);

}  // namespace pyinterp::graph
