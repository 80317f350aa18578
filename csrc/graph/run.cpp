#include "graph/run.h"

#include <algorithm>

#include "dispatch/hooks.h"
#include "dispatch/profiler.h"
#include "graph/aliasing.h"
#include "graph/control_flow.h"
#include "graph/pass_through.h"
#include "kernels/aten.h"
#include "kernels/ops/shape/view_strides.h"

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

bool may_reach_handler(const Target& target, const ThreadState& thread, Observer& observer) {
  if (!target.builtin) return true;
  observer.refresh(thread);
  return std::ranges::any_of(target.reach, [&](const NumberedOp& op) {
    const Observation seen = observer.observe(op);
    return seen.observed || seen.has_hooks;
  });
}

// Whether an output may owe its strides to a fusion, which the caller must not notice.
bool is_scrambled(const Tensor& tensor) {
  return !tensor.is_contiguous() && tensor.device() == Device::CPU && !tensor.subclass();
}

}  // namespace

Frame new_frame(const Graph& graph, const Weights& weights) {
  Frame frame(graph.slots);
  for (const WeightSlot& weight : graph.weights) {
    frame[weight.slot] = Value::borrow(weights.tensors[weight.index]);
  }
  return frame;
}

Run::Run(ThreadState& thread, const Graph& graph, const Weights& weights, const ModuleScope& outer,
         Frame frame)
    : graph_(graph),
      weights_(weights),
      scopes_{outer, &weights},
      frame_(std::move(frame)),
      end_(graph.nodes.size()) {
  if (has_module_overrides(thread)) find_overridden_modules(thread);
}

void Run::finish(ThreadState& thread) {
  do {
    advance(thread);
  } while (matmul_);
}

void Run::advance(ThreadState& thread) {
  const ModuleScopeGuard restore(thread);
  if (matmul_) end_matmul(thread);
  while (next_ < end_) {
    check_interrupt();
    const Node& node = graph_.nodes[next_];
    if (!overridden_.empty() && overridden_.back()->first == next_) {
      replace_module(thread, *overridden_.back());
    } else if (fusions_tried_ < node.fusions.size()) {
      try_fusion(thread, node.fusions[fusions_tried_++]);
    } else {
      run_node(thread, next_);
      move_to(next_ + 1);
    }
    if (!matmul_) continue;
    if (matmul_->weight->storage().frozen()) return;
    end_matmul(thread);
  }
}

void Run::move_to(size_t node) {
  for (; next_ < node; ++next_) {
    for (size_t slot : graph_.nodes[next_].dead) frame_[slot] = {};
  }
  fusions_tried_ = 0;
}

// Modules

void Run::find_overridden_modules(ThreadState& thread) {
  for (const Cut& cut : graph_.cuts) {
    const Module& module = *scopes_.of(cut.module).module;
    const std::optional<Site> site = find_module_override(thread, module);
    if (!site) continue;
    if (!cut.obstacle.empty()) {
      Error error(ErrorKind::Runtime,
                  concat("the module override at ", *site, " (", *thread.context,
                         ") cannot replace '", module.path, "': ", cut.obstacle));
      error.blame(ErrorOrigin::Override);
      throw error;
    }
    overridden_.push_back(&cut);
  }
  std::ranges::reverse(overridden_);
}

// Its frame borrows all of the outer one's, so size nodes can read values that are no inputs.
Run::Run(const Run& outer, const Cut& cut, Args inputs)
    : graph_(outer.graph_),
      weights_(outer.weights_),
      scopes_(outer.scopes_),
      next_(cut.first),
      end_(cut.end),
      allows_channels_last_(false),
      keeps_all_rows_(outer.keeps_all_rows_) {
  frame_.reserve(outer.frame_.size());
  for (const Value& value : outer.frame_) frame_.push_back(value.borrowed());
  for (size_t i = 0; i < inputs.size(); ++i) frame_[cut.inputs[i]] = inputs[i].borrowed();
  for (const Cut* inner : outer.overridden_) {
    if (inner != &cut && inner->first < cut.end) overridden_.push_back(inner);
  }
}

void Run::replace_module(ThreadState& thread, const Cut& cut) {
  const ModuleBody original = [&](Args inputs) {
    Run inner(*this, cut, inputs);
    inner.finish(calling_thread());
    std::vector<Value> outputs;
    for (const Cut::Output& output : cut.outputs) outputs.push_back(inner.frame_[output.slot]);
    return outputs;
  };
  std::vector<Value> inputs;
  for (size_t slot : cut.inputs) inputs.push_back(frame_[slot].borrowed());
  const ModuleScope scope = scopes_.of(cut.module);
  std::vector<Value> outputs;
  {
    const TimedHandler timed(handler_time_);
    outputs = call_module(thread, scope, inputs, cut.outputs.size(), original);
  }

  for (size_t i = 0; i < outputs.size(); ++i) {
    if (cut.outputs[i].is_tensor && !outputs[i].is_tensor()) {
      const Site site = find_module_override(thread, *scope.module).value_or(Site{});
      Error error(ErrorKind::Type,
                  concat("the module override at ", site, " (", *thread.context,
                         ") must give a tensor as output ", i, " of '", scope.module->path,
                         "', not ", name_of(outputs[i].tag())));
      error.blame(ErrorOrigin::Override);
      throw error;
    }
    frame_[cut.outputs[i].slot] = outputs[i];
  }
  for (const auto& [slot, state] : cut.written_state) frame_[slot] = frame_[state];
  for (size_t index : cut.size_nodes) run_node(thread, index);
  while (!overridden_.empty() && overridden_.back()->first < cut.end) overridden_.pop_back();
  move_to(cut.end);
}

// Fusions

// Does nothing that shows unless the fusion applies. One with a matmul stops before it.
void Run::try_fusion(ThreadState& thread, const Fusion& fusion) {
  const size_t boundary = overridden_.empty() ? end_ : overridden_.back()->first;
  if (fusion.end > boundary) return;
  if (fusion.channels_last && !allows_channels_last(thread)) return;
  const std::optional<Guard> guard = check_guard(fusion, thread, scopes_, observer_);
  if (!guard) return;
  for (size_t index : fusion.arithmetic) run_arithmetic(graph_.nodes[index]);

  if (fusion.matmul) {
    matmul_ = fusion.matmul->prepare(frame_, guard->precision);
    fusion_ = &fusion;
    runs_hooks_ = guard->runs_hooks;
    return;
  }
  thread.module_scope = scopes_.of(fusion.module);
  Span span(thread, fusion.name);
  Tensor result = fusion.run            ? fusion.run(frame_)
                  : fusion.run_on_cache ? fusion.run_on_cache(frame_, common_prefix_)
                                        : fusion.run_at_precision(frame_, guard->precision);
  if (result.defined()) {
    end_fusion(fusion, std::move(result));
  } else {
    span.cancel();
  }
}

bool Run::allows_channels_last(const ThreadState& thread) {
  if (!allows_channels_last_) {
    allows_channels_last_ =
        !has_module_overrides(thread) &&
        std::ranges::all_of(graph_.channels_last_needs, &Op::unobserved_anywhere);
  }
  return *allows_channels_last_;
}

void Run::multiply(ThreadState& thread) {
  if (supplied_) return;
  const ModuleScopeGuard scope(thread, fusion_scope());
  const Span span(thread, fusion_->name);
  const nn::LinearCall& call = matmul_->call;
  supply({nn::fused_linear(call.input, *matmul_->weight, matmul_->order, call.bias, call.epilogue,
                           matmul_->precision)});
}

void Run::end_matmul(ThreadState& thread) {
  multiply(thread);
  Tensor result = supplied_->finish(matmul_->call);
  supplied_.reset();
  matmul_.reset();
  if (!result.defined()) return;  // The kernel declined, so the next fusion or the node is next.
  end_fusion(*fusion_, runs_hooks_ ? run_hooks(thread, std::move(result)) : std::move(result));
}

Value Run::run_hooks(ThreadState& thread, Tensor result) {
  const Matmul& matmul = *fusion_->matmul;
  // The hooks get the operator's arguments, one of which the fusion did without.
  if (matmul.transpose) run_node(thread, matmul.transpose - graph_.nodes.data());
  const Target& target = *matmul.node->target;
  evaluate_arguments(*target.builtin, matmul.node->args);
  thread.module_scope = fusion_scope();
  const TimedHandler timed(handler_time_);
  Value hooked = target.reach[0].op->run_after_hooks(args_, std::move(result));
  args_.clear();
  return hooked;
}

void Run::end_fusion(const Fusion& fusion, Value result) {
  frame_[fusion.slot] = std::move(result);
  used_channels_last_ |= fusion.channels_last;
  fused_node_count() += static_cast<int64_t>(fusion.end - next_);
  move_to(fusion.end);
}

// Single nodes

void Run::run_node(ThreadState& thread, size_t index) {
  const Node& node = graph_.nodes[index];
  if (!node.target) return run_arithmetic(node);
  if (node.takes_last_row && keeps_all_rows_) [[unlikely]] {
    return store(node, node.results, value_of(node.args[0], frame_));
  }
  thread.module_scope = scopes_.of(node.module);
  std::optional<AutocastScope> autocast;
  if (node.autocast) autocast.emplace(*node.autocast);

  const Target& target = *node.target;
  if (target.control_flow != ControlFlow::None) {
    const auto body = [&](const Graph& graph, Args args) { return run_body(thread, graph, args); };
    return store(node, node.results, run_control_flow(node, frame_, body));
  }
  const bool is_timed = handler_time_ && may_reach_handler(target, thread, observer_);
  const TimedHandler timed(is_timed ? handler_time_ : nullptr);
  if (target.builtin && target.builtin->defined()) return call(index, *target.builtin, node.args);
  const std::shared_ptr<const Operator> op = target.resolve();
  PYINTERP_CHECK_AS(NotImplemented, op, target.name, " was removed while the program ran");
  call(index, *op, bind_arguments(op->schema(), node.args, node.keywords));
}

void Run::run_arithmetic(const Node& node) {
  // A conditional lends one of its operands, and a borrowed tensor would outlive its slot.
  const Value number = node.args[0].evaluate(frame_);
  PYINTERP_CHECK_AS(Type, number.is_number(), "the program's arithmetic on sizes gives ",
                    name_of(number.tag()), ", not a number");
  store(node, node.results, number);
}

Value Run::run_body(ThreadState& thread, const Graph& body, Args arguments) {
  Frame frame = new_frame(body, weights_);
  for (size_t i = 0; i < arguments.size(); ++i) frame[i] = arguments[i].borrowed();
  Run inner(thread, body, weights_, scopes_.outer, std::move(frame));
  inner.time_handlers(handler_time_);
  inner.finish(thread);
  return inner.result();
}

void Run::evaluate_arguments(const Operator& op, const std::vector<Operand>& operands) {
  for (size_t i = 0; i < operands.size(); ++i) {
    args_.push_back(operands[i].evaluate(frame_, op.schema().arguments[i].type));
  }
}

void Run::call(size_t index, const Operator& op, const std::vector<Operand>& operands) {
  const Node& node = graph_.nodes[index];
  evaluate_arguments(op, operands);
  if (cannot_alias(node) && !is_written_afterwards(index)) args_[0] = aten::contiguous(args_[0]);
  Value result = op.call(args_);
  if (node.must_pass_through) check_passed_through(node, args_[0], result);
  store(node, node.results, std::move(result));
  args_.clear();
}

// Export drops a contiguous() that did nothing, but an override or the caller may have chosen
// other strides than export saw.
bool Run::cannot_alias(const Node& node) const {
  if (args_.size() != 2 || !args_[0].is_tensor()) return false;
  const Tensor& self = args_[0].to_tensor();
  if (self.is_contiguous()) return false;
  if (node.is("aten::view_as")) return !view_strides(self, args_[1].to_tensor().shape());
  if (!node.is("aten::view") && !node.is("aten::_unsafe_view")) return false;
  return !view_strides(self, infer_shape(args_[1].to_ints(), self.numel()));
}

// Worked out in each run that asks, because it depends on the caller's own operators.
bool Run::is_written_afterwards(size_t index) {
  if (written_.empty()) written_ = written_afterwards(graph_);
  return written_[index];
}

void Run::store(const Node& node, const Operand& target, Value value) {
  if (target.is_slot()) frame_[target.slot] = std::move(value);
  if (target.kind != Operand::Kind::Sequence) return;
  std::vector<Value> numbers;
  if (value.tag() == Value::Tag::IntList) {
    numbers.assign(value.to_ints().begin(), value.to_ints().end());
  }
  const Args items = value.has_items() ? value.items() : Args(numbers);
  PYINTERP_CHECK(items.size() == target.items.size(), "the program expects ", target.items.size(),
                 " results from ", node.target ? node.target->name : "arithmetic", ", but got ",
                 value.has_items() ? concat(items.size()) : concat(name_of(value.tag())));
  for (size_t i = 0; i < items.size(); ++i) store(node, target.items[i], items[i]);
}

Value Run::output(const Operand& operand) const {
  if (operand.is_literal()) return operand.value;
  if (operand.is_slot()) {
    const Value& value = frame_[operand.slot];
    if (!value.is_tensor()) return value;
    const Tensor& tensor = value.to_tensor();
    if (graph_.weight_in(operand.slot)) return tensor.alias();
    return used_channels_last_ && is_scrambled(tensor) ? tensor.deep_copy() : tensor;
  }
  std::vector<Value> items;
  for (const Operand& item : operand.items) items.push_back(output(item));
  return Value::sequence(operand.tag, std::move(items));
}

}  // namespace pyinterp::graph
