// Runs a graph's nodes in order, as the calling interpreter.
#include <algorithm>

#include "dispatch/thread_state.h"
#include "graph/aliasing.h"
#include "graph/graph.h"
#include "kernels/aten.h"
#include "kernels/ops/shape/view_strides.h"
#include "pyinterp/caller.h"

namespace pyinterp::graph {
namespace {

class AutocastScope {
 public:
  explicit AutocastScope(const Autocast& autocast) : local_(local_keys()), before_(local_) {
    constexpr DispatchKeySet kKey{DispatchKey::AutocastCPU};
    local_.excluded = autocast.dtype ? local_.excluded - kKey : local_.excluded | kKey;
    local_.autocast_dtype = autocast.dtype.value_or(local_.autocast_dtype);
  }
  AutocastScope(const AutocastScope&) = delete;
  ~AutocastScope() { local_ = before_; }

 private:
  LocalKeys& local_;
  LocalKeys before_;
};

class Run {
 public:
  Run(const Graph& graph, Frame frame) : graph_(graph), frame_(std::move(frame)) {}

  Value finish() {
    for (size_t i = 0; i < graph_.nodes.size();) {
      check_interrupt();
      size_t end = take_shortcut(i);
      if (end == i) run_node(end++);
      for (; i < end; ++i) {
        for (size_t slot : graph_.nodes[i].dead) frame_[slot] = {};
      }
    }
    return output(graph_.result);
  }

 private:
  // Returns the next node to run, which is `first` if no shortcut applies.
  size_t take_shortcut(size_t first) {
    for (const Shortcut& shortcut : graph_.nodes[first].shortcuts) {
      if (shortcut.channels_last && !allows_channels_last()) continue;
      if (!std::ranges::all_of(shortcut.skipped, &Op::unobserved)) continue;
      for (size_t i = first; i < shortcut.end; ++i) {
        if (!graph_.nodes[i].target) run_node(i);
      }
      Tensor result = shortcut.run(frame_);
      if (!result.defined()) continue;
      frame_[shortcut.slot] = std::move(result);
      channels_last_ |= shortcut.channels_last;
      fused_node_count() += static_cast<int64_t>(shortcut.end - first);
      return shortcut.end;
    }
    return first;
  }

  bool allows_channels_last() {
    if (!allows_channels_last_) {
      allows_channels_last_ = std::ranges::all_of(graph_.channels_last_needs, &Op::unobserved);
    }
    return *allows_channels_last_;
  }

  void run_node(size_t index) {
    const Node& node = graph_.nodes[index];
    if (!node.target) {
      // A conditional lends one of its operands, and a borrowed tensor would outlive its slot.
      const Value number = node.args[0].evaluate(frame_);
      PYINTERP_CHECK_AS(Type, number.is_number(), "the program's arithmetic on sizes gives ",
                        name_of(number.tag()), ", not a number");
      return store(node, node.results, number);
    }
    std::optional<AutocastScope> autocast;
    if (node.autocast) autocast.emplace(*node.autocast);
    const Target& target = *node.target;
    if (target.builtin && target.builtin->defined()) return call(index, *target.builtin, node.args);
    const std::shared_ptr<const Operator> op = target.resolve();
    PYINTERP_CHECK_AS(NotImplemented, op, target.name, " was removed while the program ran");
    call(index, *op, bind_arguments(op->schema(), node.args, node.keywords));
  }

  void call(size_t index, const Operator& op, const std::vector<Operand>& operands) {
    const Node& node = graph_.nodes[index];
    for (size_t i = 0; i < operands.size(); ++i) {
      args_.push_back(operands[i].evaluate(frame_, op.schema().arguments[i].type));
    }
    if (cannot_alias(node) && !is_written_afterwards(index)) {
      args_[0] = aten::contiguous(args_[0]);
    }
    store(node, node.results, op.call(args_));
    args_.clear();
  }

  // Export drops a contiguous() that did nothing, but an override or the caller may have chosen
  // other strides than export saw.
  bool cannot_alias(const Node& node) const {
    if (args_.size() != 2 || !args_[0].is_tensor()) return false;
    const Tensor& self = args_[0].to_tensor();
    if (self.is_contiguous()) return false;
    if (node.is("aten::view_as")) return !view_strides(self, args_[1].to_tensor().shape());
    if (!node.is("aten::view") && !node.is("aten::_unsafe_view")) return false;
    return !view_strides(self, infer_shape(args_[1].to_ints(), self.numel()));
  }

  // Worked out in each run that asks, because it depends on the caller's own operators.
  bool is_written_afterwards(size_t index) {
    if (written_.empty()) written_ = written_afterwards(graph_);
    return written_[index];
  }

  void store(const Node& node, const Operand& place, Value value) {
    if (place.is_slot()) frame_[place.slot] = std::move(value);
    if (place.kind != Operand::Kind::Sequence) return;
    std::vector<Value> numbers;
    if (value.tag() == Value::Tag::IntList) {
      numbers.assign(value.to_ints().begin(), value.to_ints().end());
    }
    const Args items = value.has_items() ? value.items() : Args(numbers);
    PYINTERP_CHECK(items.size() == place.items.size(), "the program expects ", place.items.size(),
                   " results from ", node.target ? node.target->name : "arithmetic", ", but got ",
                   value.has_items() ? concat(items.size()) : concat(name_of(value.tag())));
    for (size_t i = 0; i < items.size(); ++i) store(node, place.items[i], items[i]);
  }

  // Whether an output may owe its strides to a shortcut, which the caller must not notice.
  static bool is_scrambled(const Value& value) {
    if (!value.is_tensor()) return false;
    const Tensor& tensor = value.to_tensor();
    return !tensor.is_contiguous() && tensor.device() == Device::CPU && !tensor.subclass();
  }

  Value output(const Operand& operand) const {
    if (operand.is_slot()) {
      const Value& value = frame_[operand.slot];
      return channels_last_ && is_scrambled(value) ? value.to_tensor().deep_copy() : value;
    }
    if (operand.value.is_tensor()) return operand.value.to_tensor().alias();
    if (operand.is_literal()) return operand.value;
    std::vector<Value> items;
    for (const Operand& item : operand.items) items.push_back(output(item));
    return Value::sequence(operand.tag, std::move(items));
  }

  const Graph& graph_;
  Frame frame_;
  std::vector<Value> args_;
  std::vector<bool> written_;
  std::optional<bool> allows_channels_last_;
  bool channels_last_ = false;
};

}  // namespace

std::shared_ptr<const Operator> Target::resolve() const {
  ThreadState& thread = calling_thread();
  const ReadGuard guard(thread);
  return thread.context->table(*entry).op;
}

Value run(const Graph& graph, Frame frame) { return Run(graph, std::move(frame)).finish(); }

}  // namespace pyinterp::graph
