// One trip through a graph, by a few requests in step.
#pragma once

#include "graph/sharing/request.h"

namespace pyinterp::graph {

class Queue;

/// How many matmuls a pass, or a run on its own thread, may do before it stops taking company.
///
/// A pass always steps the requests that are furthest behind, so a newcomer catches up while the
/// others wait. Its matmuls count too, so no request waits for more than this many in all.
inline size_t joining_window(const Plan& plan) { return plan.matmuls / 3 + 1; }

class Pass {
 public:
  explicit Pass(Queue& queue) : queue(queue) {}

  // For the worker that drives it.

  /// A member whose matmul is done, or null.
  Request* next_to_advance();
  /// Does one matmul, for the members that are furthest behind and wait at the same weight.
  void multiply();
  std::vector<Request*> members;

  /// Needs the scheduler's lock, and that no other thread drives the pass.
  void remove(Request& request);

  // Any thread may read these two.
  std::atomic<size_t> matmuls_done{0};
  std::atomic<bool> has_arrivals{false};

  // Guarded by the scheduler's lock.
  Queue& queue;
  /// The members and the arrivals.
  std::vector<Request*> seated;
  /// Those that the worker has yet to make members.
  std::vector<Request*> arrivals;
  size_t served = 0;

 private:
  void record_spans(int64_t start, int64_t end) const;

  /// Those in the latest matmul, and how many of them next_to_advance() has given out.
  std::vector<Request*> stack_;
  size_t advanced_ = 0;
  size_t latest_position_ = kNone;
  std::vector<nn::LinearCall> calls_;
};

}  // namespace pyinterp::graph
