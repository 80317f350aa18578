// The inside of a Program.
#pragma once

#include "graph/operand.h"
#include "graph/shortcut.h"
#include "pyinterp/operator.h"

namespace pyinterp::graph {

/// How deep lists, dicts and expressions may nest.
inline constexpr int kMaxNesting = 32;

/// An operator that the graph names.
struct Target {
  std::string name;
  /// Null unless it is built in. Any other is looked up in each run, since each interpreter may
  /// have its own definition.
  std::shared_ptr<const Operator> builtin;
  const OperatorEntry* entry;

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
  /// The slots that nothing reads after this node.
  std::vector<size_t> dead;
  /// Faster ways to run this node and some that follow it, the longest first.
  std::vector<Shortcut> shortcuts;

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

struct Graph {
  Value description;
  std::vector<Input> inputs;
  /// Each is an input's Slot, a Sequence of such, or the Literal that export fixed it to.
  std::vector<Keyword> parameters;
  std::vector<Check> checks;
  std::vector<std::unique_ptr<Target>> targets;
  std::vector<Node> nodes;
  Operand result;
  size_t slots = 0;
  /// The operators that must be unobserved for any shortcut to leave its result channels-last.
  std::vector<const Op*> channels_last_needs;
};

/// Reads the description that pyinterp/_program/description.py defines.
std::unique_ptr<Graph> build_graph(const Value& description);

/// A frame that borrows the caller's arguments. Throws unless they are what the graph takes.
Frame bind_inputs(const Graph& graph, Args positional, Args keywords);

Value run(const Graph& graph, Frame frame);

}  // namespace pyinterp::graph
