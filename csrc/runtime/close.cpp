// Closes interpreters. The wait for a stuck one may never end, so a thread of the runtime's own
// does it: the closer. Meanwhile the interrupter (interrupt.cpp) stops whatever still runs.
#include <algorithm>
#include <cstdio>

#include "runtime/cpython.h"
#include "runtime/entry.h"
#include "runtime/interpreter_list.h"
#include "runtime/proxy_thread.h"
#include "runtime/python_error.h"
#include "runtime/python_request.h"
#include "runtime/threads.h"
#include "runtime/tracemalloc.h"

namespace pyinterp {
namespace {

using namespace std::chrono_literals;

/// How long an interpreter has to stop when the process exits.
constexpr auto kPatienceAtExit = 500ms;

// A close goes on whatever a step raises.
void run_step(void (*step)()) {
  try {
    step();
  } catch (const PythonError& error) {
    report_unraisable(error, "closing an interpreter");
  }
}

}  // namespace

// The threads that the interpreter's own code started, and callers that have ended and whose states
// are still to be released. Needs no GIL and no mutex.
std::vector<unsigned long> Interpreter::own_threads() {
  const std::lock_guard lock(mutex_);
  std::vector<unsigned long> ids = cpython::threads_of(state_);
  // A thread may have the id of one that has ended, so each visitor accounts for one state only.
  const auto account_for = [&](unsigned long id) {
    if (const auto found = std::ranges::find(ids, id); found != ids.end()) ids.erase(found);
  };
  for (const auto& [id, visitor] : visitors_) account_for(id);
  account_for(closer_);
  return ids;
}

// Threads made with _thread alone cannot be joined, only watched, and CPython aborts on them.
void Interpreter::wait_for_own_threads() {
  for (auto pause = 1ms;; pause = std::min(2 * pause, kGrace)) {
    drain_releases();
    const ReleaseGil others;
    if (own_threads().empty()) return;
    std::this_thread::sleep_for(pause);
  }
}

void Interpreter::run_closer() {
  // 1. The calls end.
  std::unique_lock lock(mutex_);
  closer_ = PyThread_get_thread_ident();
  lock.unlock();
  PyThreadState* closer;
  while (!(closer = new_thread_state(state_))) std::this_thread::sleep_for(kGrace);  // For memory.
  lock.lock();
  changed_.wait(lock, [&] { return entries_ == 0; });
  lock.unlock();

  // Once abandoned, the process is exiting around this thread, which must run no more Python.
  const auto gave_up = [&] {
    if (phase_ != Phase::Abandoned) return false;
    PyEval_SaveThread();
    return true;
  };

  // 2. The interpreter's own threads end.
  PyEval_RestoreThread(closer);
  if (gave_up()) return;
  clear_requests();
  run_step(cpython::join_threads);
  wait_for_own_threads();
  if (gave_up()) return;

  // 3. Its atexit functions run. Py_EndInterpreter would run them too, but then abort if one of
  // them had started a thread.
  const auto set_running_atexit = [&](bool running) {
    const std::lock_guard setting(mutex_);
    running_atexit_ = running;
  };
  set_running_atexit(true);
  run_step(cpython::run_exit_functions);
  set_running_atexit(false);
  wait_for_own_threads();
  PyEval_SaveThread();

  // 4. The interrupter ends.
  lock.lock();
  threads_gone_ = true;
  changed_.notify_all();
  changed_.wait(lock, [&] { return !interrupter_running_; });
  const auto visitors = std::exchange(visitors_, {});
  lock.unlock();

  // 5. What outside threads still hold is released. Its finalisers may start more threads.
  PyEval_RestoreThread(closer);
  release_held_objects();
  for (const auto& [id, visitor] : visitors) delete_thread_state(visitor.state);
  wait_for_own_threads();
  if (gave_up()) return;

  Py_EndInterpreter(closer);
  InterpreterList::instance().remove(*this);
  lock.lock();
  phase_ = Phase::Closed;
  changed_.notify_all();
}

// Needs the mutex.
void Interpreter::mark_closing() {
  phase_ = Phase::Closing;
  std::ranges::for_each(requests_, &Request::mark_interrupted);
  for (const auto& proxy : std::exchange(spare_proxies_, {})) proxy->dismiss();
}

void Interpreter::begin_close() {
  PYINTERP_CHECK_AS(Interpreter, ours_, context_,
                    " was not made by pyinterp, which cannot close it");
  // Checked before the lock too, which a forked child may have inherited locked.
  if (!is_open()) return;
  if (main().is_attached()) run_step(stop_tracemalloc);
  const std::lock_guard lock(mutex_);
  if (!is_open()) return;
  // Both wait for the mutex, and the interpreter stays open if either cannot start.
  start_interrupter();
  start_thread([self = shared_from_this()] { self->run_closer(); });
  mark_closing();
}

void Interpreter::check_outside() const {
  PYINTERP_CHECK_AS(Interpreter, !Entry::is_inside(*this), "cannot close ", context_,
                    " from a call that is running in it");
}

bool Interpreter::close(Seconds timeout) {
  if (phase_ == Phase::Abandoned) return true;
  check_outside();
  begin_close();
  const ReleaseGil waiting;
  std::unique_lock lock(mutex_);
  // The clock's arithmetic overflows on an infinite time-out.
  const Seconds limited = std::min<Seconds>(timeout, std::chrono::years(1));
  return changed_.wait_for(lock, limited, [&] { return phase_ == Phase::Closed; });
}

// Lets the process exit around an interpreter that would not close. False if it closed after all.
bool Interpreter::abandon() {
  const ReleaseGil waiting;
  std::unique_lock lock(mutex_);
  // One that has stopped and is cleaning up is slow, not stuck, unless a function of its own hangs.
  if (running_atexit_ || threads_gone_) {
    changed_.wait_for(lock, 5s, [&] { return phase_ == Phase::Closed; });
  }
  if (phase_ != Phase::Closing) return false;
  phase_ = Phase::Abandoned;
  changed_.notify_all();
  // This times out only on a thread that holds the GIL in C code, and so runs no Python either.
  changed_.wait_for(lock, 3 * kGrace, [&] { return !interrupter_running_; });
  cpython::hide_interpreter(state_);
  return true;
}

// At exit with no thread to be had, this one does the work of both the interrupter and the closer.
// False if the interpreter had to be abandoned.
bool Interpreter::close_without_threads() {
  const ReleaseGil outside;
  std::unique_lock lock(mutex_);
  // One that started without its closer ends at once, and must not see the new phase.
  changed_.wait_for(lock, kPatienceAtExit, [&] { return !interrupter_running_; });
  mark_closing();
  lock.unlock();

  const auto deadline = Clock::now() + kPatienceAtExit;
  while (Clock::now() < deadline) {
    send_interrupts(Phase::Closing, own_threads());
    lock.lock();
    const bool calls_ended = changed_.wait_for(lock, kGrace, [&] { return entries_ == 0; });
    lock.unlock();
    if (!calls_ended) continue;
    if (own_threads().empty()) {
      run_closer();
      return true;
    }
    std::this_thread::sleep_for(kGrace);
  }
  phase_ = Phase::Abandoned;
  send_interrupts(Phase::Abandoned, own_threads());
  cpython::hide_interpreter(state_);
  return false;
}

// CPython would destroy them under their running threads.
void Interpreter::close_all() {
  {
    const ReleaseGil starting;
    InterpreterList::instance().stop_creating();
  }
  const auto report_set_aside = [](const Interpreter& interpreter) {
    std::fprintf(stderr, "pyinterp: interpreter \"%s\" would not stop, and was set aside\n",
                 interpreter.context_.name.c_str());
  };

  std::vector<std::shared_ptr<Interpreter>> closing;
  std::vector<std::shared_ptr<Interpreter>> without_threads;
  for (const auto& interpreter : created()) {
    try {
      interpreter->begin_close();
      closing.push_back(interpreter);
    } catch (const Error&) {
      without_threads.push_back(interpreter);
    }
  }
  const auto deadline = Clock::now() + kPatienceAtExit + 20ms * std::ssize(closing);
  for (const auto& interpreter : closing) {
    if (interpreter->close(deadline - Clock::now())) continue;
    if (interpreter->abandon()) report_set_aside(*interpreter);
  }
  for (const auto& interpreter : without_threads) {
    if (!interpreter->close_without_threads()) report_set_aside(*interpreter);
  }
}

}  // namespace pyinterp
