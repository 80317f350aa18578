#include "runtime/cpython.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstddef>

#include "pyinterp/error.h"

// The table of offsets that CPython publishes for debuggers, at the start of _PyRuntime.
#define Py_BUILD_CORE
#include "internal/pycore_debug_offsets.h"
#undef Py_BUILD_CORE
extern "C" _Py_DebugOffsets _PyRuntime;
extern "C" int _PyOS_IsMainThread();

namespace pyinterp::cpython {
namespace {

constexpr std::string_view kKnownVersions[] = {"3.14", "3.15"};

#ifdef Py_GIL_DISABLED
constexpr bool kFreeThreaded = true;
#else
constexpr bool kFreeThreaded = false;
#endif

/// How the `interpreters` member of CPython's runtime state begins.
struct Interpreters {
  PyMutex mutex;  ///< Guards the list of interpreters, and each one's list of threads.
  PyInterpreterState* head;
  PyInterpreterState* main;
};

template <class T>
T& field_at(void* object, uint64_t offset) {
  return *reinterpret_cast<T*>(static_cast<char*>(object) + offset);
}

Interpreters& interpreters() {
  const uint64_t head = _PyRuntime.runtime_state.interpreters_head;
  return field_at<Interpreters>(&_PyRuntime, head - offsetof(Interpreters, head));
}

PyInterpreterState*& next_after(PyInterpreterState* interpreter) {
  return field_at<PyInterpreterState*>(interpreter, _PyRuntime.interpreter_state.next);
}

struct ListLock {
  ListLock() { PyMutex_Lock(&interpreters().mutex); }
  ~ListLock() { PyMutex_Unlock(&interpreters().mutex); }
};

std::string release_of(unsigned long version) {
  const unsigned long major = version >> 24;
  const unsigned long minor = (version >> 16) & 0xff;
  return concat(major, '.', minor);
}

// The first part of CPython's state that is not where this file expects it, or null.
const char* misplaced_part() {
  const _Py_DebugOffsets& table = _PyRuntime;
  const bool is_table = std::string_view(table.cookie, sizeof table.cookie) == _Py_Debug_Cookie;
  if (!is_table || table.version != Py_Version) return "table of offsets";
  if (table.free_threaded != kFreeThreaded) return "threading model";

  const bool thread_state_fits = table.thread_state.next == offsetof(PyThreadState, next) &&
                                 table.thread_state.interp == offsetof(PyThreadState, interp) &&
                                 table.thread_state.status == offsetof(PyThreadState, _status) &&
                                 table.thread_state.thread_id == offsetof(PyThreadState, thread_id);
  if (!thread_state_fits) return "thread state";

  // The main interpreter has id 0, and is the last in the list.
  PyInterpreterState* main = PyInterpreterState_Main();
  if (interpreters().main != main) return "list of interpreters";
  if (field_at<int64_t>(main, table.interpreter_state.id) != 0 || next_after(main)) {
    return "interpreter state";
  }
  return nullptr;
}

// Deleting the remembered state is the one way that CPython offers to forget it, so this makes
// CPython remember a decoy, and deletes that.
void forget_with_decoy(PyThreadState* state) {
  PyThreadState* decoy = PyThreadState_New(state->interp);
  if (!decoy) return;
#ifdef Py_GIL_DISABLED
  // Here even an unused state is on lists that only clearing it leaves, and attaching is no wait.
  PyEval_RestoreThread(decoy);
  PyThreadState_Clear(decoy);
  PyThreadState_DeleteCurrent();
#else
  state->_status.bound_gilstate = 0;
  decoy->_status.bound_gilstate = 1;
  PyThreadState_Delete(decoy);
#endif
}

std::optional<pthread_key_t> key_holding(const void* value) {
  for (pthread_key_t key = 0; key < PTHREAD_KEYS_MAX; ++key) {
    if (pthread_getspecific(key) == value) return key;
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> why_unsupported() {
  const std::string running = release_of(Py_Version);
  const std::string built_for = release_of(PY_VERSION_HEX);
  if (running != built_for) {
    return concat("this pyinterp was built for Python ", built_for, ", and cannot run on ",
                  running);
  }
  if (std::ranges::find(kKnownVersions, running) == std::end(kKnownVersions)) {
    return concat("pyinterp relies on CPython's internals, and knows those of Python ",
                  kKnownVersions[0], " to ", std::end(kKnownVersions)[-1], ", not ", running);
  }
  if (const char* part = misplaced_part()) {
    return concat("pyinterp relies on CPython's internals, and the ", part, " of this Python ",
                  running, " is not laid out as in the one that pyinterp was built for");
  }
  return std::nullopt;
}

bool has_async_exception(PyThreadState* state) {
  return std::atomic_ref(state->async_exc).load(std::memory_order_relaxed) != nullptr;
}

bool withdraw_keyboard_interrupt(PyThreadState* state) {
  // The built-in class is immortal, so there is no reference to give back.
  PyObject* expected = PyExc_KeyboardInterrupt;
  return std::atomic_ref(state->async_exc).compare_exchange_strong(expected, nullptr);
}

PyRef take_async_exception(PyThreadState* state) {
  return PyRef::adopt(std::atomic_ref(state->async_exc).exchange(nullptr));
}

// A decoy costs a system call and a lock that all interpreters share. 3.14 keeps the pointer under
// a pthread key, so the first call looks for the key that the decoy clears, and later ones use it.
void forget_thread_state(PyThreadState* state) {
  constexpr int kNotLookedFor = -1;
  constexpr int kNoKey = -2;
  static std::atomic<int> known_key{kNotLookedFor};

  const int known = known_key.load(std::memory_order_relaxed);
  if (known >= 0) {
    state->_status.bound_gilstate = 0;
    pthread_setspecific(known, nullptr);
  } else if (known == kNoKey) {
    forget_with_decoy(state);
  } else {
    const std::optional<pthread_key_t> key = key_holding(state);
    forget_with_decoy(state);
    const bool decoy_cleared_it = key && !pthread_getspecific(*key);
    known_key = decoy_cleared_it ? static_cast<int>(*key) : kNoKey;
  }
}

// CPython fills these lists under the same lock, but in code that ThreadSanitizer does not see.
[[gnu::no_sanitize_thread]] std::vector<unsigned long> threads_of(PyInterpreterState* interpreter) {
  const ListLock lock;
  std::vector<unsigned long> ids;
  for (PyThreadState* each = PyInterpreterState_ThreadHead(interpreter); each; each = each->next) {
    const unsigned long id = each->thread_id;
    ids.push_back(id);
  }
  return ids;
}

[[gnu::no_sanitize_thread]] void hide_interpreter(PyInterpreterState* interpreter) {
  const ListLock lock;
  PyInterpreterState** link = &interpreters().head;
  while (*link && *link != interpreter) link = &next_after(*link);
  if (*link) *link = next_after(interpreter);
}

void hide_subinterpreters() {
  // The main interpreter is the last in the list. Those being made or destroyed go too.
  if (PyInterpreterState* main = PyInterpreterState_Main()) interpreters().head = main;
}

void ThreadLocals::clear() {
  // The end of the sentinel is what empties each `threading.local`.
  for (PyObject** each : {&local_sentinel, &local_key, &context, &dict}) Py_CLEAR(*each);
}

void swap_locals(PyThreadState* state, ThreadLocals& locals) {
  std::swap(state->dict, locals.dict);
  std::swap(state->context, locals.context);
  ++state->context_ver;  // Each variable caches its value under this number.
  std::swap(state->threading_local_key, locals.local_key);
  std::swap(state->threading_local_sentinel, locals.local_sentinel);
}

bool hears_signals() { return _PyOS_IsMainThread(); }

void join_threads() {
  const PyRef threading = PyRef::adopt(PyImport_GetModule(py_str("threading").get()));
  if (threading) threading.attr("_shutdown")();
}

void run_exit_functions() { import_module("atexit").attr("_run_exitfuncs")(); }

// Both the `import` statement and importlib look this function up by name each time.
void wrap_imports(PyMethodDef& wrapper) {
  const PyRef importlib = import_module("_frozen_importlib");
  const PyRef original = importlib.attr("_find_and_load");
  const PyRef wrapped = PyRef::take(PyCFunction_New(&wrapper, original.get()));
  ok(PyObject_SetAttrString(importlib.get(), "_find_and_load", wrapped.get()));
}

bool is_immortal(PyObject* object) { return PyUnstable_IsImmortal(object); }

PyObject* find_in_type(PyTypeObject* type, PyObject* name) { return _PyType_Lookup(type, name); }

}  // namespace pyinterp::cpython
