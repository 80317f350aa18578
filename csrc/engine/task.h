// One run of a program for a request. It is plain data, so any thread can do its next piece.
#pragma once

#include "engine/tokens.h"
#include "graph/run.h"

namespace pyinterp::engine {

inline constexpr int64_t kMillisecond = 1'000'000;

/// It ends with its result or its error in the request. One step has it at a time, or else
/// `finish_alone` does.
class Task {
 public:
  /// `callee` is a Program without state, or an Instance. `keywords` holds name, value, name,
  /// value.
  Task(std::shared_ptr<Request> request, Ref<Object> callee, std::vector<Value> keywords);
  Task(std::shared_ptr<Request> request, Ref<Object> callee, TokenRange range);

  /// Before it begins: `other` has a KV cache with the same first `positions`.
  void share_prefix(Instance& other, int64_t positions);

  /// Runs its own nodes, up to its next matmul with a frozen weight or to its end.
  void advance() noexcept;
  /// Runs all that remains. It makes way for `others` requests, if there are several.
  void finish_alone(int others) noexcept;

  bool is_over() const { return is_over_; }
  /// The matmul at which it waits, or null.
  const graph::ReadyMatmul* matmul() const { return waits_ ? run_->matmul() : nullptr; }
  /// The index of its next node.
  size_t position() const { return run_->position(); }
  /// Takes that matmul's result from a batch of `members`, or else leaves it to do its own.
  void supply(nn::LinearPart* part, int64_t start, int64_t end, int members);

  /// Its tokens, or else the rows of its first matmul, which are 0 until it has reached that.
  int64_t rows() const { return rows_; }
  /// Whether a batch can take it further, and gains by that.
  bool suits_a_batch() const;
  /// Whether its own work keeps the rest of a batch waiting for longer than batching is worth.
  bool holds_up_others() const;
  /// Whether its handlers took long enough for their share of a core to matter.
  bool has_long_handlers() const { return stalled || handlers_.nanoseconds > 20 * kMillisecond; }
  /// Any thread may use these two.
  bool is_in_handler() const { return handlers_.running.load(std::memory_order_relaxed); }
  std::atomic<bool> stalled{false};

  const std::shared_ptr<Request> request;
  /// The most threads that one of its tenant's kernels may use.
  int threads = 1;
  /// Whether what it wrote to its KV cache depends on nothing but the tokens and the params.
  bool is_reusable = false;
  std::vector<TokenLogprobs> logprobs;

 private:
  template <class Work>
  void act(const Work& work) noexcept;
  void begin(ThreadState& thread);
  void run_own_nodes(ThreadState& thread);

  const Ref<Object> callee_;
  const Instance* const instance_;
  const Ref<Program> program_;
  std::vector<Value> positional_, keywords_;
  const std::optional<TokenRange> range_;
  Ref<Instance> prefix_holder_;
  int64_t prefix_positions_ = 0;

  /// Held while it runs. A step that was given up may still be in one of its handlers.
  std::mutex running_;
  std::optional<graph::Run> run_;
  bool is_over_ = false, waits_ = false, is_profiled_ = false;
  int64_t rows_ = 0;
  graph::HandlerTime handlers_;
  /// In nanoseconds. The first is for all but the matmuls with weights, handlers included.
  int64_t own_time_ = 0, matmul_time_ = 0;
};

/// Lowers a thread's priority for good, to about one request's share of a core that also serves
/// `others` in a batch.
void make_way_for(int others, pid_t thread);

}  // namespace pyinterp::engine
