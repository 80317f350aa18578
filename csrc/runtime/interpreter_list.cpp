#include "runtime/interpreter_list.h"

#include <algorithm>
#include <thread>

#include "core/per_thread.h"

// The table of offsets that CPython publishes for debuggers, at the start of _PyRuntime.
#define Py_BUILD_CORE
#include "internal/pycore_debug_offsets.h"
#undef Py_BUILD_CORE
extern "C" _Py_DebugOffsets _PyRuntime;

namespace pyinterp {
namespace {

struct ThreadsInterpreters {
  std::shared_ptr<Interpreter> recent;
  // Finalisers still run after the list has let go of an interpreter.
  std::shared_ptr<Interpreter> ending;
};

PyInterpreterState*& pointer_at(void* object, uint64_t offset) {
  return *reinterpret_cast<PyInterpreterState**>(static_cast<char*>(object) + offset);
}

PyInterpreterState*& first_interpreter() {
  return pointer_at(&_PyRuntime, _PyRuntime.runtime_state.interpreters_head);
}

// CPython's lock on its lists of interpreters and threads is the field before the first's head.
struct CPythonListLock {
  CPythonListLock() { PyMutex_Lock(mutex); }
  ~CPythonListLock() { PyMutex_Unlock(mutex); }
  PyMutex* const mutex = reinterpret_cast<PyMutex*>(&first_interpreter() - 1);
};

}  // namespace

InterpreterList& InterpreterList::instance() {
  static InterpreterList& list = *new InterpreterList;
  return list;
}

InterpreterList::InterpreterList() {
  install_python_hooks();
  pthread_atfork([] { instance().lock_for_fork(); }, [] { instance().unlock_after_fork(); },
                 [] { instance().forget_other_threads(), instance().unlock_after_fork(); });
}

void InterpreterList::lock_for_fork() {
  mutex_.lock();
  if (by_id_.contains(0)) by_id_[0]->mutex_.lock();
}

void InterpreterList::unlock_after_fork() {
  if (by_id_.contains(0)) by_id_[0]->mutex_.unlock();
  mutex_.unlock();
}

void InterpreterList::forget_other_threads() {
  starting_ = 0;
  for (const auto& [id, interpreter] : by_id_) {
    if (interpreter->ours_) interpreter->phase_ = Interpreter::Phase::Abandoned;
    if (id != 0) continue;
    // CPython is about to delete these states, and new threads will get the old ones' ids.
    std::erase_if(interpreter->seats_, [](const auto& seat) {
      return seat.first != PyThread_get_thread_ident() || !seat.second.running;
    });
    std::erase_if(interpreter->releases_, [](const Interpreter::Release& release) {
      return release.function == Interpreter::delete_thread_state;
    });
  }
  // The main interpreter is the last in CPython's list. Those being made or destroyed go too.
  if (PyInterpreterState* main = PyInterpreterState_Main()) first_interpreter() = main;
}

InterpreterList::Reservation::Reservation() {
  InterpreterList& list = instance();
  const std::lock_guard lock(list.mutex_);
  PYINTERP_CHECK_AS(Interpreter, !list.exiting_, "cannot create an interpreter during exit");
  const auto alive = std::ranges::count_if(list.by_id_, [](const auto& item) {
    return item.second->ours_ && item.second->phase_ != Interpreter::Phase::Abandoned;
  });
  PYINTERP_CHECK_AS(Interpreter, alive + list.starting_ < Interpreter::kLimit,
                    "a process is limited to ", Interpreter::kLimit,
                    " interpreters; close one first");
  ++list.starting_;
}

InterpreterList::Reservation::~Reservation() {
  const std::lock_guard lock(instance().mutex_);
  --instance().starting_;
}

void InterpreterList::stop_creating() {
  // Polled, since a condition variable would not survive a fork.
  std::unique_lock lock(mutex_);
  for (exiting_ = true; starting_ > 0; lock.lock()) {
    lock.unlock();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

std::vector<unsigned long> InterpreterList::threads_of(PyInterpreterState* state) {
  const CPythonListLock lock;
  std::vector<unsigned long> ids;
  for (PyThreadState* each = PyInterpreterState_ThreadHead(state); each; each = each->next) {
    ids.push_back(each->thread_id);
  }
  return ids;
}

void InterpreterList::hide_from_cpython(PyInterpreterState* state) {
  const CPythonListLock lock;
  PyInterpreterState** link = &first_interpreter();
  while (*link && *link != state) link = &pointer_at(*link, _PyRuntime.interpreter_state.next);
  if (*link) *link = PyInterpreterState_Next(state);
}

std::shared_ptr<Interpreter> InterpreterList::find(int64_t id) {
  const std::lock_guard lock(mutex_);
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second;
}

std::shared_ptr<Interpreter> InterpreterList::add(std::shared_ptr<Interpreter> interpreter) {
  const std::lock_guard lock(mutex_);
  return by_id_.try_emplace(interpreter->id(), interpreter).first->second;
}

void InterpreterList::remove(Interpreter& interpreter) {
  per_thread<ThreadsInterpreters>().ending = interpreter.shared_from_this();
  const std::lock_guard lock(mutex_);
  by_id_.erase(interpreter.id());
}

std::vector<std::shared_ptr<Interpreter>> InterpreterList::created() {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<Interpreter>> all;
  for (const auto& [id, interpreter] : by_id_) {
    if (interpreter->ours_ && interpreter->phase_ != Interpreter::Phase::Abandoned) {
      all.push_back(interpreter);
    }
  }
  return all;
}

Interpreter* Interpreter::attached() {
  const PyThreadState* thread = PyThreadState_GetUnchecked();
  if (!thread) return nullptr;
  const int64_t id = PyInterpreterState_GetID(thread->interp);
  auto& [recent, ending] = per_thread<ThreadsInterpreters>();
  if (!recent || recent->id() != id) {
    recent = ending && ending->id() == id ? ending : InterpreterList::instance().find(id);
  }
  return recent.get();
}

}  // namespace pyinterp
