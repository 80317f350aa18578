// Stops interpreters. Waiting for the GIL of a stuck one may take for ever, so threads of the
// runtime's own do it: an interrupter, which raises exceptions from inside, and a closer.
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "pyinterp/caller.h"
#include "runtime/entry.h"
#include "runtime/interpreter_list.h"
#include "runtime/python_error.h"

namespace pyinterp {
namespace {

using namespace std::chrono_literals;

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

PyRef imported_threading() { return PyRef::adopt(PyImport_GetModule(py_str("threading").get())); }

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

void Interpreter::interrupt(std::optional<unsigned long> thread_id) {
  if (!is_open()) return;
  const std::lock_guard lock(mutex_);
  bool any = false;
  for (auto& [id, seat] : seats_) {
    if (seat.running && thread_id.value_or(id) == id) any = seat.stop = true;
  }
  if (any && is_open()) start_interrupter();
}

void Interpreter::start_interrupter() {
  if (!interrupter_running_)
    std::thread(&Interpreter::run_interrupter, shared_from_this()).detach();
  interrupter_running_ = true;
}

// Raises `exception` in the threads that the interpreter's own code started.
void Interpreter::stop_threads(PyObject* exception) {
  const PyRef threading = imported_threading();
  const PyRef threads = threading ? threading.attr("enumerate")() : PyRef::take(PyList_New(0));
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(threads.get()); ++i) {
    const PyRef ident = PyRef::share(PyList_GET_ITEM(threads.get(), i)).attr("ident");
    if (Py_IsNone(ident.get())) continue;
    const unsigned long id = PyLong_AsUnsignedLong(ident.get());
    const std::lock_guard lock(mutex_);
    if (id != closer_ && !seats_.contains(id)) PyThreadState_SetAsyncExc(id, exception);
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
    {
      const Entry inside(*this, Entry::ForRuntime{});
      reporting_errors([&] {
        const PyRef parking = phase == Phase::Abandoned ? make_parking_exception() : PyRef();
        // Not in the first round, so that idle executors can end in their usual way.
        if (parking || closing_rounds > 0) stop_threads(parking ? parking.get() : PyExc_SystemExit);
        const std::lock_guard seats(mutex_);
        for (auto& [id, seat] : seats_) {
          // A thread that is still on its way in gets the exception in the next round.
          if (!seat.running || !seat.state || (!seat.stop && phase == Phase::Open)) continue;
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
    }
  }
  interrupter_running_ = false;
  changed_.notify_all();
}

void Interpreter::run_closer() {
  PyThreadState* const closer = PyThreadState_New(state_);
  std::unique_lock lock(mutex_);
  closer_ = closer->thread_id;
  changed_.wait(lock, [&] { return entries_ == 0; });
  lock.unlock();

  PyEval_RestoreThread(closer);
  reporting_errors([] {
    if (const PyRef threading = imported_threading()) threading.attr("_shutdown")();
  });
  PyEval_SaveThread();

  lock.lock();
  threads_gone_ = true;
  changed_.notify_all();
  changed_.wait(lock, [&] { return !interrupter_running_; });
  const auto seats = std::exchange(seats_, {});
  lock.unlock();

  PyEval_RestoreThread(closer);
  for (const auto& [id, seat] : seats) delete_thread_state(seat.state);
  drain_releases();
  // Threads made with _thread alone cannot be joined, only watched, and CPython aborts on them.
  const auto claim = [&] {
    const std::lock_guard claiming(mutex_);
    return destroying_ = phase_ != Phase::Abandoned;
  };
  while (PyInterpreterState_ThreadHead(state_) != closer || PyThreadState_Next(closer) ||
         !claim()) {
    const ReleaseGil others;
    std::this_thread::sleep_for(phase_ == Phase::Abandoned ? 1h : 1ms);
  }
  Py_EndInterpreter(closer);

  lock.lock();
  phase_ = Phase::Closed;
  changed_.notify_all();
}

void Interpreter::begin_close() {
  PYINTERP_CHECK_AS(Interpreter, ours_, context_,
                    " was not made by pyinterp, which cannot close it");
  if (!is_open()) return;
  PYINTERP_CHECK_AS(Interpreter, !Entry::is_inside(*this), "cannot close ", context_,
                    " from a call that is running in it");
  const std::lock_guard lock(mutex_);
  if (!is_open()) return;
  // Both wait for the mutex, and the interpreter stays open if either cannot start.
  start_interrupter();
  std::thread(&Interpreter::run_closer, shared_from_this()).detach();
  phase_ = Phase::Closing;
}

bool Interpreter::close(Seconds timeout) {
  if (phase_ == Phase::Abandoned) return true;
  begin_close();
  const ReleaseGil waiting;
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, std::min<Seconds>(timeout, 24h * 365),
                           [&] { return phase_ == Phase::Closed; });
}

bool Interpreter::abandon() {
  const ReleaseGil waiting;
  std::unique_lock lock(mutex_);
  // One that is being destroyed is slow, not stuck, unless an atexit function of its own hangs.
  if (destroying_) changed_.wait_for(lock, 10s, [&] { return phase_ == Phase::Closed; });
  if (phase_ != Phase::Closing) return false;
  phase_ = Phase::Abandoned;
  changed_.notify_all();
  // This times out only on a thread that holds the GIL in C code, and so runs no Python either.
  changed_.wait_for(lock, 3 * kGrace, [&] { return !interrupter_running_; });
  InterpreterList::hide_from_cpython(state_);
  return true;
}

}  // namespace pyinterp
