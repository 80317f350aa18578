#include "engine/task.h"

#include <sys/resource.h>
#include <unistd.h>

#include <cmath>
#include <thread>

#include "core/float_mode.h"
#include "dispatch/profiler.h"
#include "kernels/aten.h"
#include "kernels/parallel.h"

namespace pyinterp::engine {
namespace {

Ref<Program> program_of(Object& callee) {
  const auto* instance = dynamic_cast<Instance*>(&callee);
  return instance ? instance->program() : Ref<Program>::share(&dynamic_cast<Program&>(callee));
}

}  // namespace

Task::Task(std::shared_ptr<Request> request, Ref<Object> callee, std::vector<Value> keywords)
    : request(std::move(request)),
      callee_(std::move(callee)),
      instance_(dynamic_cast<Instance*>(callee_.get())),
      program_(program_of(*callee_)),
      keywords_(std::move(keywords)) {}

Task::Task(std::shared_ptr<Request> request, Ref<Object> callee, TokenRange range)
    : request(std::move(request)),
      callee_(std::move(callee)),
      instance_(dynamic_cast<Instance*>(callee_.get())),
      program_(program_of(*callee_)),
      positional_(decoder_inputs(*this->request, range)),
      range_(std::move(range)),
      rows_(range_->end - range_->begin) {}

void Task::share_prefix(Instance& other, int64_t positions) {
  prefix_holder_ = Ref<Instance>::share(&other);
  prefix_positions_ = positions;
}

template <class Work>
void Task::act(const Work& work) noexcept {
  const std::lock_guard lock(running_);
  if (is_over_) return;
  try {
    const ActingFor acting(*request);
    work(acting.thread());
  } catch (...) {
    request->error = std::current_exception();
    is_over_ = true;
  }
  if (is_over_) {
    waits_ = false;
    run_.reset();
    prefix_holder_ = {};
  }
  reset_float_mode();
}

void Task::begin(ThreadState& thread) {
  if (range_) {
    request->begin = range_->begin;
    request->end = range_->end;
  }
  threads = thread_limit();
  const graph::Weights& weights =
      instance_ ? instance_->bound_weights() : program_->bound_weights();
  run_.emplace(thread, program_->plan().graph, weights, thread.module_scope,
               graph::first_frame(*program_, weights, positional_, keywords_));
  run_->time_handlers(&handlers_);
  if (prefix_holder_) run_->share_prefix(prefix_holder_->bound_weights(), prefix_positions_);
  if (range_ && range_->prompt_logprobs >= 0) run_->keep_all_rows();
}

void Task::run_own_nodes(ThreadState& thread) {
  const int64_t start = profile_clock();
  if (!run_) begin(thread);
  run_->advance(thread);
  own_time_ += profile_clock() - start;
  is_profiled_ = is_profiled(thread);
  waits_ = run_->matmul() != nullptr;
  if (waits_ && rows_ == 0) rows_ = run_->matmul()->rows();
  if (waits_) return;

  if (range_) {
    // Before sampling, which changes nothing in the KV cache.
    is_reusable = !request->was_inspected && request->random.position == 0;
    const graph::TimedHandler timed(aten::sample.unobserved() ? nullptr : &handlers_);
    logprobs = read_logits(*request, *range_, run_->result());
    request->was_inspected = !is_reusable;
  } else {
    request->result = run_->result();
  }
  // An interpreter that closes takes its registrations away, perhaps before the last node.
  check_interrupt();
  is_over_ = true;
}

void Task::advance() noexcept {
  act([&](ThreadState& thread) { run_own_nodes(thread); });
}

void Task::finish_alone(int others) noexcept {
  const auto finish = [&] {
    act([&](ThreadState& thread) {
      const UsingCore core;
      while (!is_over_) {
        const int64_t start = profile_clock();
        if (waits_) run_->multiply(thread);
        matmul_time_ += profile_clock() - start;
        run_own_nodes(thread);
      }
    });
  };
  if (others <= 1) return finish();
  // A thread cannot take its priority back, so a new one does the work.
  try {
    std::thread([&] {
      make_way_for(others, gettid());
      finish();
    }).join();
  } catch (const std::exception&) {
    finish();
  }
}

void Task::supply(nn::LinearPart* part, int64_t start, int64_t end, int members) {
  if (part) run_->supply(std::move(*part));
  waits_ = false;
  matmul_time_ += end - start;
  if (!is_profiled_) return;
  record_span(request->home, run_->fusion().name, run_->fusion_scope().module, start, end, members);
}

bool Task::suits_a_batch() const {
  // A matmul with more rows is limited by arithmetic and not by reading its weight. A prefill stays
  // all the same, since the engine shares out the time of those.
  constexpr int64_t kMostRows = 128;
  constexpr int64_t kQuickToPack = 1 << 16;
  if (!program_->plan().has_matmuls || holds_up_others()) return false;
  const graph::ReadyMatmul* next = matmul();
  if (!next) return true;
  if (!range_ && next->rows() > kMostRows) return false;
  // The first tenant of a precision packs the weights in its own time.
  return next->weight->numel() <= kQuickToPack ||
         nn::is_packed(*next->weight, next->order, next->precision);
}

// The fixed parts allow for a thread that is descheduled for a time slice.
bool Task::holds_up_others() const {
  const bool handlers_are_slow = handlers_.nanoseconds > 5 * kMillisecond + matmul_time_ / 2;
  const bool matmuls_are_minor = !range_ && own_time_ > 5 * kMillisecond + 4 * matmul_time_;
  return stalled || handlers_are_slow || matmuls_are_minor;
}

void make_way_for(int others, pid_t thread) {
  if (others <= 1) return;
  // Each step of niceness leaves a thread 1.25 times less of a contended core.
  const int steps = static_cast<int>(std::lround(std::log(others) / std::log(1.25)));
  setpriority(PRIO_PROCESS, thread, getpriority(PRIO_PROCESS, thread) + steps);
}

}  // namespace pyinterp::engine
