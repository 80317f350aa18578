// What a request's own thread does.
#include "graph/sharing.h"

#include <unistd.h>

#include <thread>

#include "core/float_mode.h"
#include "graph/sharing/scheduler.h"
#include "kernels/parallel.h"

namespace pyinterp::graph {
namespace {

// Python's modes belong to the caller's thread, and so does a floating-point mode. A call from
// inside a handler could wait for the very worker that runs the handler.
bool must_stay_on_thread(const ThreadState& thread) {
  return thread.keys.included.has(DispatchKey::Python) || thread.depth > 0 || thread.in_hook ||
         WaitingCall::acted_for() != nullptr || !has_default_float_mode();
}

void finish_here(ThreadState& thread, Run& run) {
  const ReleaseGil unlocked;
  const UsingCore core;
  run.finish(thread);
}

// A thread cannot take its priority back, so this one lends the run to a new thread.
void finish_at_low_priority(Request& request, int others) {
  const auto work = [&] {
    make_way_for(others, gettid());
    request.act([&](ThreadState& thread) { request.finish_alone(thread); });
  };
  try {
    std::thread(work).join();
  } catch (const std::system_error&) {
    // The process is at its limit on threads, so the caller finishes the run itself.
  }
}

class SharedCall {
 public:
  SharedCall(ThreadState& thread, const Plan& plan, Run& run)
      : thread_(thread), plan_(plan), run_(run), scheduler_(Scheduler::instance()) {}

  void finish() {
    if (!run_until_company()) return plan_.count_pass(1);
    Request request(run_, thread_);
    try {
      if (!ticket_->record) with_workers(request, [&] { scheduler_.share(*ticket_, request); });
      if (!request.is_over()) finish_apart(request);
    } catch (...) {
      // A stuck handler ends this way, when it is interrupted, and must count against its tenant.
      if (request.holds_up_others()) scheduler_.keep_record(request);
      throw;
    }
    scheduler_.keep_record(request);
  }

 private:
  // Runs on this thread for as long as there is nothing to gain from a worker. Returns false if
  // that finished the run.
  bool run_until_company() {
    const ReleaseGil unlocked;
    const UsingCore core;
    run_.advance(thread_);
    if (run_.matmul() && suits_a_pass(*run_.matmul())) {
      ticket_.emplace(scheduler_, plan_, thread_.context->id);
      if (ticket_->record) return true;
      for (size_t done = 0; run_.matmul() && done < joining_window(plan_); ++done) {
        if (ticket_->others() > 0 && suits_a_pass(*run_.matmul())) return true;
        run_.advance(thread_);
      }
    }
    run_.finish(thread_);
    return false;
  }

  template <class Wait>
  void with_workers(Request& request, const Wait& wait) {
    WaitingCall call([&] { scheduler_.wake(request); });
    request.call = &call;
    {
      const ReleaseGil unlocked;
      wait();
    }
    call.finish();
    if (request.error) std::rethrow_exception(request.error);
  }

  // For a run that holds up others, or whose tenant's last one did. It is timed all the same, so
  // that the tenant can come back once it is quick again.
  void finish_apart(Request& request) {
    ticket_->stand_apart();
    if (ticket_->record) plan_.count_pass(1);
    const bool is_long = ticket_->record == Record::LongHandlers || request.has_long_handlers();
    if (const int others = ticket_->others(); is_long && others > 0) {
      with_workers(request, [&] { finish_at_low_priority(request, others); });
    }
    const ReleaseGil unlocked;
    request.finish_alone(thread_);
  }

  ThreadState& thread_;
  const Plan& plan_;
  Run& run_;
  Scheduler& scheduler_;
  std::optional<Scheduler::Ticket> ticket_;
};

}  // namespace

void finish_shared(ThreadState& thread, const Plan& plan, Run& run) {
  if (must_stay_on_thread(thread)) return finish_here(thread, run);
  SharedCall(thread, plan, run).finish();
}

}  // namespace pyinterp::graph
