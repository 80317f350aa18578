// Stops interpreters. Waiting for the GIL of a stuck one may take for ever, so threads of the
// runtime's own do it: an interrupter, which raises exceptions from inside, and a closer.
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <thread>

#include "pyinterp/caller.h"
#include "runtime/entry.h"
#include "runtime/interpreter_list.h"
#include "runtime/python_error.h"

namespace pyinterp {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// How long code has to finish on its own between one interrupt and the next, while closing.
constexpr auto kGrace = 100ms;

// An exception that stops its thread for good, at a point where it holds no lock of CPython's.
PyRef make_parking_exception() {
  const newfunc park = [](PyTypeObject*, PyObject*, PyObject*) -> PyObject* {
    PyEval_SaveThread();
    while (true) pause();
  };
  PyType_Slot slots[] = {{Py_tp_new, reinterpret_cast<void*>(park)}, {}};
  PyType_Spec spec = {"pyinterp.Parked", 0, 0, Py_TPFLAGS_DEFAULT, slots};
  return PyRef::take(PyType_FromSpecWithBases(&spec, PyExc_BaseException));
}

// Nobody waits for these threads, so what goes wrong in Python is printed.
template <class Body>
void reporting_errors(Body body) {
  try {
    body();
  } catch (const PythonError& error) {
    PyErr_SetRaisedException(Py_NewRef(error.exception()));
    PyErr_FormatUnraisable("Exception ignored while closing an interpreter");
  }
}

}  // namespace

bool Interpreter::interrupt(std::optional<unsigned long> thread_id) {
  if (!is_open()) return false;
  const std::lock_guard lock(mutex_);
  bool any = false;
  for (auto& [id, seat] : seats_) {
    if (seat.running && thread_id.value_or(id) == id) any = seat.stop = true;
  }
  if (any && is_open()) start_interrupter();
  return any;
}

Interpreter::Undisturbed::Undisturbed(Interpreter& interpreter) : interpreter_(interpreter) {
  spare_until(Clock::now() + 3s);
}

Interpreter::Undisturbed::~Undisturbed() { spare_until({}); }

void Interpreter::Undisturbed::spare_until(Clock::time_point time) {
  const std::lock_guard lock(interpreter_.mutex_);
  const auto seat = interpreter_.seats_.find(PyThread_get_thread_ident());
  if (seat != interpreter_.seats_.end()) seat->second.spared_until = time;
}

void Interpreter::start_interrupter() {
  if (!interrupter_running_)
    std::thread(&Interpreter::run_interrupter, shared_from_this()).detach();
  interrupter_running_ = true;
}

// The threads that the interpreter's own code started, and callers that have ended and whose states
// are still to be released. Needs no GIL and no mutex.
std::vector<unsigned long> Interpreter::own_threads() {
  const std::lock_guard lock(mutex_);
  std::vector<unsigned long> ids = InterpreterList::threads_of(state_);
  // A thread may have the id of one that has ended, so each seat accounts for one state only.
  const auto account_for = [&](unsigned long id) {
    if (const auto found = std::ranges::find(ids, id); found != ids.end()) ids.erase(found);
  };
  for (const auto& [id, seat] : seats_) account_for(id);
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

void Interpreter::run_interrupter() {
  std::unique_lock lock(mutex_);
  const auto wanted = [&] {
    const auto stopping = [](const auto& seat) { return seat.second.stop; };
    return is_open() ? std::ranges::any_of(seats_, stopping) : !threads_gone_ && !parked_;
  };
  for (int closing_rounds = 0; wanted();) {
    const Phase phase = phase_;
    lock.unlock();
    // Not in the first round, so that idle executors can end in their usual way.
    const bool stop_threads = phase == Phase::Abandoned || closing_rounds > 0;
    const auto threads = stop_threads ? own_threads() : std::vector<unsigned long>();
    {
      const Entry inside(*this, Entry::ForRuntime{});
      reporting_errors([&] {
        const PyRef parking = phase == Phase::Abandoned ? make_parking_exception() : PyRef();
        const std::lock_guard seats(mutex_);
        for (unsigned long id : threads) {
          if (id != closer_)
            PyThreadState_SetAsyncExc(id, parking ? parking.get() : PyExc_SystemExit);
        }
        if (parking && running_atexit_) PyThreadState_SetAsyncExc(closer_, parking.get());
        for (auto& [id, seat] : seats_) {
          // A thread that is still on its way in gets the exception in the next round.
          if (!seat.running || !seat.state || (!seat.stop && phase == Phase::Open)) continue;
          if (!parking && Clock::now() < seat.spared_until) continue;
          PyThreadState_SetAsyncExc(id, parking ? parking.get() : PyExc_KeyboardInterrupt);
          seat.stop = false;
        }
      });
    }
    lock.lock();
    parked_ = phase == Phase::Abandoned;
    if (phase == Phase::Closing) {
      ++closing_rounds;
      changed_.wait_for(lock, kGrace, [&] { return threads_gone_ || phase_ != phase; });
    } else if (wanted()) {
      changed_.wait_for(lock, 1ms);
    }
  }
  interrupter_running_ = false;
  changed_.notify_all();
}

void Interpreter::run_closer() {
  std::unique_lock lock(mutex_);
  PyThreadState* const closer = PyThreadState_New(state_);
  closer_ = closer->thread_id;
  changed_.wait(lock, [&] { return entries_ == 0; });
  lock.unlock();
  const auto set_running_atexit = [&](bool running) {
    const std::lock_guard setting(mutex_);
    running_atexit_ = running;
  };

  PyEval_RestoreThread(closer);
  reporting_errors([] {
    const PyRef threading = PyRef::adopt(PyImport_GetModule(py_str("threading").get()));
    if (threading) threading.attr("_shutdown")();
  });
  wait_for_own_threads();
  // Py_EndInterpreter would run these too, but then abort if one of them had started a thread.
  set_running_atexit(true);
  reporting_errors([] { import_module("atexit").attr("_run_exitfuncs")(); });
  set_running_atexit(false);
  wait_for_own_threads();
  PyEval_SaveThread();

  lock.lock();
  threads_gone_ = true;
  changed_.notify_all();
  changed_.wait(lock, [&] { return !interrupter_running_; });
  const auto seats = std::exchange(seats_, {});
  lock.unlock();

  PyEval_RestoreThread(closer);
  for (const auto& [id, seat] : seats) delete_thread_state(seat.state);
  wait_for_own_threads();  // The finalisers of thread-local values may have started more.
  if (phase_ == Phase::Abandoned) return void(PyEval_SaveThread());
  Py_EndInterpreter(closer);

  lock.lock();
  phase_ = Phase::Closed;
  changed_.notify_all();
}

void Interpreter::begin_close() {
  PYINTERP_CHECK_AS(Interpreter, ours_, context_,
                    " was not made by pyinterp, which cannot close it");
  if (!is_open()) return;
  const std::lock_guard lock(mutex_);
  if (!is_open()) return;
  // Both wait for the mutex, and the interpreter stays open if either cannot start.
  start_interrupter();
  std::thread(&Interpreter::run_closer, shared_from_this()).detach();
  phase_ = Phase::Closing;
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
  return changed_.wait_for(lock, std::min<Seconds>(timeout, 24h * 365),
                           [&] { return phase_ == Phase::Closed; });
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
  InterpreterList::hide_from_cpython(state_);
  return true;
}

// CPython would destroy them under their running threads.
void Interpreter::close_all() {
  {
    const ReleaseGil starting;
    InterpreterList::instance().stop_creating();
  }
  const auto all = created();
  for (const auto& interpreter : all) interpreter->begin_close();
  const auto deadline = Clock::now() + 500ms + 20ms * std::ssize(all);
  for (const auto& interpreter : all) {
    if (!interpreter->close(deadline - Clock::now()) && interpreter->abandon()) {
      std::fprintf(stderr, "pyinterp: interpreter \"%s\" would not stop, and was set aside\n",
                   interpreter->context_.name.c_str());
    }
  }
}

}  // namespace pyinterp
