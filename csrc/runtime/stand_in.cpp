#include "runtime/stand_in.h"

#include "pyinterp/caller.h"
#include "runtime/threads.h"

namespace pyinterp {
namespace {

/// A signal may go to any thread and wakes no condition variable, so the main thread looks for one.
constexpr std::chrono::milliseconds kSignalInterval(20);

}  // namespace

std::shared_ptr<StandIn> StandIn::start() {
  auto stand_in = std::make_shared<StandIn>();
  start_thread([stand_in] { stand_in->serve(); });
  return stand_in;
}

void StandIn::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return busy_ || dismissed_; });
    if (!busy_) return;
    Job job = std::exchange(job_, nullptr);
    lock.unlock();

    std::exception_ptr failure;
    try {
      job();
    } catch (...) {
      failure = std::current_exception();
    }
    job = nullptr;  // Before the caller goes on, which expects its arguments to be free.

    lock.lock();
    failure_ = std::move(failure);
    busy_ = false;
    lock.unlock();
    changed_.notify_all();
    lock.lock();
  }
}

// Whether the job has ended.
bool StandIn::wait_briefly() {
  const ReleaseGil others;
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, kSignalInterval, [&] { return !busy_; });
}

void StandIn::hand_over(Job job) {
  {
    const std::lock_guard lock(mutex_);
    job_ = std::move(job);
    busy_ = true;
  }
  changed_.notify_all();
}

void StandIn::wait() {
  while (!wait_briefly()) {
    Interpreter::main().run_releases();
    if (PyErr_CheckSignals() < 0) {
      dismiss();
      throw_python_error();
    }
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void StandIn::run(Job job) {
  hand_over(std::move(job));
  wait();
}

void StandIn::run_last(Job job) {
  hand_over(std::move(job));
  dismiss();
  wait();
}

void StandIn::dismiss() {
  const std::lock_guard lock(mutex_);
  dismissed_ = true;
  changed_.notify_all();
}

void StandIn::run_for(Interpreter& interpreter, Job job) {
  struct Loan {
    Interpreter& owner;
    std::shared_ptr<StandIn> stand_in;

    explicit Loan(Interpreter& interpreter) : owner(interpreter) {
      const std::lock_guard lock(owner.mutex_);
      if (owner.idle_stand_ins_.empty()) {
        stand_in = start();
      } else {
        stand_in = std::move(owner.idle_stand_ins_.back());
        owner.idle_stand_ins_.pop_back();
      }
    }
    ~Loan() {
      const std::lock_guard lock(owner.mutex_);
      if (owner.is_open() && !stand_in->dismissed_) {
        owner.idle_stand_ins_.push_back(std::move(stand_in));
      } else {
        stand_in->dismiss();
      }
    }
  };
  const Loan loan(interpreter);
  loan.stand_in->run(std::move(job));
}

}  // namespace pyinterp
