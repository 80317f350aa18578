#include "graph/sharing/request.h"

#include "dispatch/profiler.h"
#include "kernels/parallel.h"

namespace pyinterp::graph {

bool suits_a_pass(const ReadyMatmul& matmul) {
  constexpr int64_t kQuickToPack = 1 << 16;
  if (matmul.rows() > kMostRows) return false;
  return matmul.weight->numel() <= kQuickToPack ||
         nn::is_packed(*matmul.weight, matmul.order, matmul.precision);
}

Request::Request(Run& run, const ThreadState& caller)
    : run(run), caller(caller), rows(run.matmul()->rows()), threads(thread_limit()) {
  run.time_handlers(&handlers_);
}

void Request::advance(ThreadState& thread) {
  const int64_t start = profile_clock();
  run.advance(thread);
  own_time_ += profile_clock() - start;
}

void Request::finish_alone(ThreadState& thread) {
  const UsingCore core;
  while (run.matmul()) {
    const int64_t start = profile_clock();
    run.multiply(thread);
    matmul_time_ += profile_clock() - start;
    advance(thread);
  }
}

// The fixed parts allow for a thread that is descheduled for a time slice or two.
bool Request::holds_up_others() const {
  const bool handlers_are_slow = handlers_.nanoseconds > 5 * kMillisecond + matmul_time_ / 8;
  const bool matmuls_are_minor = own_time_ > 20 * kMillisecond + 2 * matmul_time_;
  return stalled || handlers_are_slow || matmuls_are_minor;
}

bool Request::has_long_handlers() const { return handlers_.nanoseconds > 20 * kMillisecond; }

}  // namespace pyinterp::graph
