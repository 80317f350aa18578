// What the layers below ask of Python: the GIL, interrupts, and NumPy's loops.
#include "dispatch/request.h"
#include "runtime/cpython.h"
#include "runtime/entry.h"
#include "runtime/interpreter_list.h"
#include "runtime/numpy_loops.h"
#include "runtime/python_error.h"

namespace pyinterp {
namespace {

Context* attached_context() {
  Interpreter* interpreter = Interpreter::attached();
  return interpreter ? &interpreter->context() : nullptr;
}

void raise_pending_interrupt() {
  if (const Request* request = Request::current(); request && request->interrupted()) {
    request->throw_interrupted();
  }
  // With the GIL, CPython raises it by itself.
  if (PyThreadState_GetUnchecked()) return;
  PyThreadState* state = suspended_thread();
  if (!state || !cpython::has_async_exception(state)) return;
  const auto interpreter =
      InterpreterList::instance().find(PyInterpreterState_GetID(state->interp));
  if (!interpreter) return;
  const Entry inside(*interpreter);
  if (const PyRef exception = cpython::take_async_exception(state)) {
    PyErr_SetNone(exception.get());
    throw_python_error();
  }
}

constexpr RuntimeHooks kHooks = {
    .attached_thread = []() -> void* { return PyThreadState_GetUnchecked(); },
    .attached_context = attached_context,
    .release_gil = []() -> void* { return suspend_thread(); },
    .reacquire_gil = [](void* state) { resume_thread(static_cast<PyThreadState*>(state)); },
    .check_interrupt = raise_pending_interrupt,
    .find_ufunc_loop = find_numpy_loop,
};

}  // namespace

void install_python_hooks() { install_runtime_hooks(&kHooks); }

}  // namespace pyinterp
