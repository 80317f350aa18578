#include "runtime/interpreter_list.h"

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

}  // namespace

InterpreterList& InterpreterList::instance() {
  static InterpreterList& list = *new InterpreterList;
  return list;
}

InterpreterList::InterpreterList() {
  install_python_hooks();
  pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                 [] { instance().after_fork_in_child(); });
}

void InterpreterList::after_fork_in_child() {
  for (const auto& [id, interpreter] : by_id_) {
    if (interpreter->ours_) interpreter->phase_ = Interpreter::Phase::Abandoned;
  }
  // The main interpreter is the last in CPython's list. Those being made or destroyed go too.
  if (PyInterpreterState* main = PyInterpreterState_Main()) {
    pointer_at(&_PyRuntime, _PyRuntime.runtime_state.interpreters_head) = main;
  }
  mutex_.unlock();
}

void InterpreterList::hide_from_cpython(PyInterpreterState* state) {
  PyInterpreterState** link = &pointer_at(&_PyRuntime, _PyRuntime.runtime_state.interpreters_head);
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
