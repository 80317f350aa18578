#include "runtime/proxy_thread.h"

#include "pyinterp/caller.h"
#include "runtime/threads.h"

namespace pyinterp {
namespace {

/// A signal may go to any thread and wakes no condition variable, so the main thread looks for one.
constexpr std::chrono::milliseconds kSignalInterval(20);
/// How long a call waits for the one that a signal interrupted before it.
constexpr std::chrono::seconds kPatience(2);

}  // namespace

std::shared_ptr<ProxyThread> ProxyThread::start() {
  auto proxy = std::make_shared<ProxyThread>();
  start_thread([proxy] { proxy->serve(); });
  return proxy;
}

void ProxyThread::serve() {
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
bool ProxyThread::wait_briefly() {
  const ReleaseGil others;
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, kSignalInterval, [&] { return !busy_; });
}

void ProxyThread::hand_over(Job job) {
  {
    const std::lock_guard lock(mutex_);
    job_ = std::move(job);
    failure_ = nullptr;
    busy_ = true;
  }
  changed_.notify_all();
}

void ProxyThread::wait() {
  while (!wait_briefly()) {
    Interpreter::main().run_releases();
    ok(PyErr_CheckSignals());
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

// An interrupted call takes a moment to leave its `with` blocks, and until then the next call would
// meet their overrides. False if it is stuck.
bool ProxyThread::wait_for_old_job() {
  if (const std::lock_guard lock(mutex_); !busy_) return true;
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!wait_briefly()) {
    ok(PyErr_CheckSignals());
    if (std::chrono::steady_clock::now() > deadline) return false;
  }
  return true;
}

void ProxyThread::run_last(Job job) {
  hand_over(std::move(job));
  dismiss();
  wait();
}

void ProxyThread::dismiss() {
  const std::lock_guard lock(mutex_);
  dismissed_ = true;
  changed_.notify_all();
}

/// One of an interpreter's proxy threads, for a scope. A signal may end that while it is still
/// busy.
class ProxyThread::Loan {
 public:
  explicit Loan(Interpreter& owner) : owner_(owner) {
    const std::lock_guard lock(owner.mutex_);
    if (owner.spare_proxies_.empty()) {
      proxy = start();
    } else {
      proxy = std::move(owner.spare_proxies_.back());
      owner.spare_proxies_.pop_back();
    }
  }
  Loan(const Loan&) = delete;
  ~Loan() {
    const std::lock_guard lock(owner_.mutex_);
    if (owner_.is_open()) {
      owner_.spare_proxies_.push_back(std::move(proxy));
    } else {
      proxy->dismiss();
    }
  }

  std::shared_ptr<ProxyThread> proxy;

 private:
  Interpreter& owner_;
};

void ProxyThread::run_for(Interpreter& interpreter, Job job) {
  Loan loan(interpreter);
  if (!loan.proxy->wait_for_old_job()) std::exchange(loan.proxy, start())->dismiss();
  loan.proxy->hand_over(std::move(job));
  loan.proxy->wait();
}

}  // namespace pyinterp
