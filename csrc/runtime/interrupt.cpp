// Interrupts calls. An asynchronous exception can be raised only from inside its interpreter, and
// the wait for a stuck one's GIL may never end, so a thread of the runtime's own does it: the
// interrupter. It lives for as long as there is something to interrupt.
#include <unistd.h>

#include <algorithm>

#include "runtime/cpython.h"
#include "runtime/entry.h"
#include "runtime/python_error.h"
#include "runtime/python_request.h"
#include "runtime/threads.h"

namespace pyinterp {
namespace {

using namespace std::chrono_literals;

/// How long an Undisturbed scope may hold an interrupt back.
constexpr auto kLongestDelay = 2s;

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

PyObject* import_undisturbed(PyObject* find_and_load, PyObject* const* args, Py_ssize_t count,
                             PyObject* keywords) {
  std::optional<Interpreter::Undisturbed> importing;
  if (Interpreter* interpreter = Interpreter::attached()) importing.emplace(*interpreter);
  return PyObject_Vectorcall(find_and_load, args, count, keywords);
}

}  // namespace

// An interrupt inside importlib can leave one of its locks held, and every other thread's imports
// waiting. One inside a module's body can leave that half done, such as our own lazy ones.
void Interpreter::protect_imports() {
  static PyMethodDef wrapper = {
      "import_undisturbed",
      reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(import_undisturbed)),
      METH_FASTCALL | METH_KEYWORDS, nullptr};
  cpython::wrap_imports(wrapper);
}

bool Interpreter::Visitor::is_due_an_interrupt() const {
  // A thread that is still on its way in has no state, and gets the exception in a later round.
  if (!stop_asked || !state) return false;
  return undisturbed == 0 || Clock::now() - *stop_asked > kLongestDelay;
}

Interpreter::Visitor* Interpreter::own_visitor() {
  const auto found = visitors_.find(PyThread_get_thread_ident());
  return found == visitors_.end() ? nullptr : &found->second;
}

bool Interpreter::interrupt(std::optional<unsigned long> thread_id) {
  // Checked before the lock too, which a forked child may have inherited locked.
  if (!is_open()) return false;
  const std::lock_guard lock(mutex_);
  if (!is_open()) return false;
  if (!thread_id) std::ranges::for_each(requests_, &Request::mark_interrupted);
  bool any = false;
  for (auto& [id, visitor] : visitors_) {
    if (!visitor.is_running() || (thread_id && id != *thread_id)) continue;
    visitor.ask_to_stop();
    any = true;
  }
  if (needs_interrupter()) start_interrupter();
  return any;
}

// A thread that enters for the request takes the mutex, so it is either seen here or sees the mark.
bool Interpreter::interrupt(PythonRequest& request) {
  request.mark_interrupted();
  if (!is_open()) return false;
  const std::lock_guard lock(mutex_);
  if (!is_open()) return false;
  const auto found = std::ranges::find_if(
      visitors_, [&](const auto& item) { return item.second.acting_for == &request; });
  if (found == visitors_.end()) return false;
  found->second.ask_to_stop();
  start_interrupter();
  return true;
}

Interpreter::Undisturbed::Undisturbed(Interpreter& interpreter) : interpreter_(interpreter) {
  const std::lock_guard lock(interpreter.mutex_);
  Visitor* visitor = interpreter.own_visitor();
  if (!visitor || !visitor->is_running()) return;
  counted_ = true;
  const bool is_outermost = visitor->undisturbed++ == 0;
  if (!is_outermost || !cpython::withdraw_keyboard_interrupt(visitor->state)) return;
  visitor->ask_to_stop();
  try {
    interpreter.start_interrupter();
  } catch (const Error&) {
    // With no thread to enforce the longest delay, the interrupt comes when this scope ends.
  }
}

Interpreter::Undisturbed::~Undisturbed() {
  if (!counted_) return;
  const std::lock_guard lock(interpreter_.mutex_);
  Visitor& visitor = *interpreter_.own_visitor();
  --visitor.undisturbed;
  if (!visitor.is_due_an_interrupt()) return;
  visitor.stop_asked.reset();
  PyThreadState_SetAsyncExc(PyThread_get_thread_ident(), PyExc_KeyboardInterrupt);
}

bool Interpreter::needs_interrupter() const {
  if (!is_open()) return !threads_gone_ && !parked_;
  return std::ranges::any_of(visitors_,
                             [](const auto& item) { return item.second.stop_asked.has_value(); });
}

void Interpreter::start_interrupter() {
  if (interrupter_running_) return;
  start_thread([self = shared_from_this()] { self->run_interrupter(); });
  interrupter_running_ = true;
}

// One round. While open, it raises the interrupts that were asked for. While closing, every call
// gets one, and `own_threads` get SystemExit. Once abandoned, they are all parked.
void Interpreter::send_interrupts(Phase phase, const std::vector<unsigned long>& own_threads) {
  const Entry inside(*this, Entry::ForRuntime{});
  PyRef parking;
  try {
    if (phase == Phase::Abandoned) parking = make_parking_exception();
  } catch (const PythonError& error) {
    return report_unraisable(error, "setting an interpreter aside");
  }

  const std::lock_guard lock(mutex_);
  for (unsigned long id : own_threads) {
    if (id != closer_) PyThreadState_SetAsyncExc(id, parking ? parking.get() : PyExc_SystemExit);
  }
  if (parking && running_atexit_) PyThreadState_SetAsyncExc(closer_, parking.get());
  for (auto& [id, visitor] : visitors_) {
    if (!visitor.is_running()) continue;
    if (phase == Phase::Closing) visitor.ask_to_stop();
    if (parking) {
      PyThreadState_SetAsyncExc(id, parking.get());
    } else if (visitor.is_due_an_interrupt()) {
      PyThreadState_SetAsyncExc(id, PyExc_KeyboardInterrupt);
      visitor.stop_asked.reset();
    }
  }
}

void Interpreter::run_interrupter() {
  std::unique_lock lock(mutex_);
  int closing_rounds = 0;
  while (needs_interrupter()) {
    const Phase phase = phase_;
    lock.unlock();
    // Not in the first round, so that idle executors can end in their usual way.
    const bool stops_own_threads = phase == Phase::Abandoned || closing_rounds > 0;
    send_interrupts(phase, stops_own_threads ? own_threads() : std::vector<unsigned long>());
    lock.lock();

    parked_ = phase == Phase::Abandoned;
    if (phase == Phase::Closing) {
      ++closing_rounds;
      changed_.wait_for(lock, kGrace, [&] { return threads_gone_ || phase_ != phase; });
    } else if (needs_interrupter()) {
      changed_.wait_for(lock, 1ms);
    }
  }
  interrupter_running_ = false;
  changed_.notify_all();
}

}  // namespace pyinterp
