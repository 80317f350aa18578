// A run whose own thread waits while workers step it, and the account of what it has cost them.
#pragma once

#include <condition_variable>

#include "dispatch/waiting_call.h"
#include "graph/run.h"

namespace pyinterp::graph {

inline constexpr int64_t kMillisecond = 1'000'000;

/// A matmul with more rows is limited by arithmetic and not by reading its weight, so its run
/// gains nothing from company and would only keep the company waiting.
inline constexpr int64_t kMostRows = 128;

/// Whether a run may wait in a pass at this matmul. One that has a large weight to pack first, as
/// the first tenant of a precision does, must do that in its own time.
bool suits_a_pass(const ReadyMatmul& matmul);

/// It lives on its own thread's stack. One thread at a time uses it: its own, or else the worker
/// that drives its pass. The scheduler's lock is held whenever that changes.
class Request {
 public:
  /// `run` has stopped at a matmul.
  Request(Run& run, const ThreadState& caller);
  Request(const Request&) = delete;
  ~Request() { run.time_handlers(nullptr); }

  /// Calls `step(thread)` as the request's caller, and keeps what it throws in `error`.
  template <class Step>
  void act(const Step& step) {
    try {
      const ActingFor acting(*call);
      step(acting.thread());
    } catch (...) {
      error = std::current_exception();
    }
  }
  /// Run::advance, on the account.
  void advance(ThreadState& thread);
  /// Runs all that remains, on the account.
  void finish_alone(ThreadState& thread);
  void add_matmul_time(int64_t nanoseconds) { matmul_time_ += nanoseconds; }

  bool is_over() const { return error || !run.matmul(); }
  /// Whether its own work keeps the rest of a pass waiting for longer than sharing is worth.
  bool holds_up_others() const;
  /// Whether its handlers took long enough for their share of a core to matter.
  bool has_long_handlers() const;
  /// Any thread may ask this.
  bool is_in_handler() const { return handlers_.running.load(std::memory_order_relaxed); }

  Run& run;
  /// That of its own thread.
  const ThreadState& caller;
  /// Those of the matmul at which it arrived.
  const int64_t rows;
  /// The most threads that one of its tenant's kernels may use.
  const int threads;
  WaitingCall* call = nullptr;
  std::exception_ptr error;
  /// Whether its pass had to go on without it.
  bool stalled = false;

  // Guarded by the scheduler's lock.
  uint64_t turn = 0;
  bool is_back = false;
  std::condition_variable changed;

 private:
  HandlerTime handlers_;
  /// In nanoseconds. The first is for all but the matmuls with weights, handlers included.
  int64_t own_time_ = 0;
  int64_t matmul_time_ = 0;
};

}  // namespace pyinterp::graph
