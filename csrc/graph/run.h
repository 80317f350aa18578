// Runs a graph's nodes in order, as the calling interpreter.
#pragma once

#include <atomic>

#include "dispatch/profiler.h"
#include "graph/guard.h"
#include "graph/matmul.h"
#include "graph/weights.h"
#include "pyinterp/program.h"

namespace pyinterp::graph {

/// The time that a run has spent in code that its caller registered.
struct HandlerTime {
  int64_t nanoseconds = 0;
  /// Whether it is in such code now. Another thread may read this.
  std::atomic<bool> running{false};
};

/// Adds the length of a scope to a HandlerTime, if there is one.
class TimedHandler {
 public:
  explicit TimedHandler(HandlerTime* time) : time_(time) {
    if (!time_) return;
    start_ = profile_clock();
    time_->running.store(true, std::memory_order_relaxed);
  }
  TimedHandler(const TimedHandler&) = delete;
  ~TimedHandler() {
    if (!time_) return;
    time_->nanoseconds += profile_clock() - start_;
    time_->running.store(false, std::memory_order_relaxed);
  }

 private:
  HandlerTime* time_;
  int64_t start_ = 0;
};

/// A frame for a call of `program`. Throws unless the caller and its arguments are fit for it.
Frame first_frame(const Program& program, const Weights& weights, Args positional, Args keywords);

/// A frame for `graph` that holds its weights, borrowed, and nothing else yet.
Frame new_frame(const Graph& graph, const Weights& weights);

/// A run is plain data, so it can stop before a matmul and go on later, on any thread that acts
/// for its caller. Each method takes that thread's state.
class Run {
 public:
  /// Throws if the caller overrides a module that cannot be cut out. `outer` is the caller's module
  /// scope.
  Run(ThreadState& thread, const Graph& graph, const Weights& weights, const ModuleScope& outer,
      Frame frame);

  /// Runs all the nodes that remain.
  void finish(ThreadState& thread);

  /// Runs nodes until the next matmul with a frozen weight is ready, or else to the end.
  void advance(ThreadState& thread);
  /// The matmul at which it has stopped, or null.
  const ReadyMatmul* matmul() const { return matmul_ ? &*matmul_ : nullptr; }
  /// Computes that matmul for this run alone, unless it has the result. So does `advance`.
  void multiply(ThreadState& thread);
  /// Takes that matmul's result from whoever computed it.
  void supply(nn::LinearPart part) { supplied_ = std::move(part); }
  /// The fusion to which that matmul belongs, and the caller's module scope for it.
  const Fusion& fusion() const { return *fusion_; }
  ModuleScope fusion_scope() const { return scopes_.of(fusion_->module); }

  /// The index of its next node.
  size_t position() const { return next_; }
  /// From now on, adds the time in the caller's handlers to `time`.
  void time_handlers(HandlerTime* time) { handler_time_ = time; }

  /// Makes a decoder give the logits of every position, and not only the last.
  void keep_all_rows() { keeps_all_rows_ = true; }
  /// Lets attention read the first `positions` from `other`, which must not change there meanwhile.
  void share_prefix(const Weights& other, int64_t positions) {
    common_prefix_ = {&weights_, &other, positions};
  }

  /// The graph's result, once every node has run.
  Value result() const { return output(graph_.result); }

 private:
  /// A run of the nodes of `cut` alone, for the `base` of a module override.
  Run(const Run& outer, const Cut& cut, Args inputs);

  void find_overridden_modules(ThreadState& thread);
  void replace_module(ThreadState& thread, const Cut& cut);

  void try_fusion(ThreadState& thread, const Fusion& fusion);
  bool allows_channels_last(const ThreadState& thread);
  void end_matmul(ThreadState& thread);
  Value run_hooks(ThreadState& thread, Tensor result);
  void end_fusion(const Fusion& fusion, Value result);

  void run_node(ThreadState& thread, size_t index);
  void run_arithmetic(const Node& node);
  Value run_body(ThreadState& thread, const Graph& body, Args arguments);
  void call(size_t index, const Operator& op, const std::vector<Operand>& operands);
  void evaluate_arguments(const Operator& op, const std::vector<Operand>& operands);
  bool cannot_alias(const Node& node) const;
  bool is_written_afterwards(size_t index);
  void store(const Node& node, const Operand& target, Value value);

  /// Frees what the nodes before `node` were the last to read, and makes it the next.
  void move_to(size_t node);
  Value output(const Operand& operand) const;

  const Graph& graph_;
  const Weights& weights_;
  const NodeScopes scopes_;
  Observer observer_;
  Frame frame_;
  size_t next_ = 0;
  size_t end_;
  /// How many of the next node's fusions have been tried.
  size_t fusions_tried_ = 0;
  /// The modules ahead that the caller overrides, the nearest last.
  std::vector<const Cut*> overridden_;

  // While it is stopped at a matmul.
  const Fusion* fusion_ = nullptr;
  std::optional<ReadyMatmul> matmul_;
  bool runs_hooks_ = false;
  std::optional<nn::LinearPart> supplied_;

  HandlerTime* handler_time_ = nullptr;
  CommonPrefix common_prefix_;
  std::vector<Value> args_;
  std::vector<bool> written_;
  std::optional<bool> allows_channels_last_;
  bool keeps_all_rows_ = false;
  bool used_channels_last_ = false;
};

}  // namespace pyinterp::graph
