#include "runtime/stand_in.h"

#include "pyinterp/caller.h"
#include "runtime/threads.h"

namespace pyinterp {
namespace {

/// A signal may go to any thread and wakes no condition variable, so the main thread looks for one.
constexpr std::chrono::milliseconds kSignalInterval(20);
/// How long a call waits for the one that a signal interrupted before it.
constexpr std::chrono::seconds kPatience(2);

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
    failure_ = nullptr;
    busy_ = true;
  }
  changed_.notify_all();
}

void StandIn::wait() {
  while (!wait_briefly()) {
    Interpreter::main().run_releases();
    ok(PyErr_CheckSignals());
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

// An interrupted call takes a moment to leave its `with` blocks, and until then the next call would
// meet their overrides. False if it is stuck.
bool StandIn::wait_for_old_job() {
  if (const std::lock_guard lock(mutex_); !busy_) return true;
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!wait_briefly()) {
    ok(PyErr_CheckSignals());
    if (std::chrono::steady_clock::now() > deadline) return false;
  }
  return true;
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

/// One of an interpreter's stand-ins, for a scope. A signal may end that while it is still busy.
class StandIn::Loan {
 public:
  explicit Loan(Interpreter& owner) : owner_(owner) {
    const std::lock_guard lock(owner.mutex_);
    if (owner.spare_stand_ins_.empty()) {
      stand_in = start();
    } else {
      stand_in = std::move(owner.spare_stand_ins_.back());
      owner.spare_stand_ins_.pop_back();
    }
  }
  Loan(const Loan&) = delete;
  ~Loan() {
    const std::lock_guard lock(owner_.mutex_);
    if (owner_.is_open()) {
      owner_.spare_stand_ins_.push_back(std::move(stand_in));
    } else {
      stand_in->dismiss();
    }
  }

  std::shared_ptr<StandIn> stand_in;

 private:
  Interpreter& owner_;
};

void StandIn::run_for(Interpreter& interpreter, Job job) {
  Loan loan(interpreter);
  if (!loan.stand_in->wait_for_old_job()) std::exchange(loan.stand_in, start())->dismiss();
  loan.stand_in->hand_over(std::move(job));
  loan.stand_in->wait();
}

}  // namespace pyinterp
