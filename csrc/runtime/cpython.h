// Everything that pyinterp needs of CPython and that CPython's API does not offer.
//
// cpython.cpp is the only file that names a private field, symbol or Python function of CPython's.
// To support a new version, check each function there against it, and add it to kKnownVersions.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/py_ref.h"

namespace pyinterp::cpython {

/// Why the running Python cannot be used, if its version or the layout of its state is not one that
/// this file knows. Ask before using anything else here.
std::optional<std::string> why_unsupported();

// The exception that PyThreadState_SetAsyncExc has left for a thread to raise. These need no GIL.

bool has_async_exception(PyThreadState* state);
/// Removes it if it is KeyboardInterrupt, and says whether it was.
bool withdraw_keyboard_interrupt(PyThreadState* state);
/// Removes it. The caller holds the GIL of the state's interpreter.
PyRef take_async_exception(PyThreadState* state);

/// CPython remembers the last thread state that each thread used, and writes through that pointer
/// when the thread attaches another. This makes it forget `state`, which this thread has just
/// detached, so that another thread may delete it.
void forget_thread_state(PyThreadState* state);

// These two take CPython's lock on its lists. Call them with no GIL, or they can deadlock.

/// The ids of the threads that have a state in an interpreter.
std::vector<unsigned long> threads_of(PyInterpreterState* interpreter);
/// Hides an interpreter from CPython, which would otherwise destroy it under its threads when the
/// process exits.
void hide_interpreter(PyInterpreterState* interpreter);
/// The same for all but the main one, in the child of a fork.
void hide_subinterpreters();

// The rest need a GIL, and concern its interpreter.

/// What Python code sees as its thread's own: `threading.local`, context variables, and the dict in
/// which the bindings keep modes and open blocks. Each is a strong reference, or null.
struct ThreadLocals {
  PyObject *dict = nullptr, *context = nullptr, *local_key = nullptr, *local_sentinel = nullptr;

  bool holds_any() const { return dict || context || local_key; }
  void clear();
};
/// Exchanges them with those of the attached `state`.
void swap_locals(PyThreadState* state, ThreadLocals& locals);

/// Whether Python's signal handlers run on this thread: the main one, in the main interpreter.
bool hears_signals();
/// Waits for the threads of the `threading` module, and lets executors end theirs.
void join_threads();
/// Runs the `atexit` functions, and unregisters them.
void run_exit_functions();
/// Sends each import that has to find or load a module through `wrapper`, whose `self` is the
/// function that does so.
void wrap_imports(PyMethodDef& wrapper);
/// Whether the object's references are not counted.
bool is_immortal(PyObject* object);
/// A class's attribute as its MRO has it, unbound and borrowed. Null if it has none.
PyObject* find_in_type(PyTypeObject* type, PyObject* name);

}  // namespace pyinterp::cpython
