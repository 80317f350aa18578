// What the layers below ask of Python: the GIL, interrupts, and NumPy's loops.
#include "dispatch/thread_state.h"
#include "dispatch/waiting_call.h"
#include "runtime/cpython.h"
#include "runtime/entry.h"
#include "runtime/interpreter_list.h"
#include "runtime/python_error.h"

// Only the layout of a ufunc is needed, so nothing is linked or imported from NumPy's C API.
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NO_IMPORT_ARRAY
#define NO_IMPORT_UFUNC
#include <numpy/ndarraytypes.h>
#include <numpy/ufuncobject.h>

#include <algorithm>

namespace pyinterp {
namespace {

Context* attached_context() {
  Interpreter* interpreter = Interpreter::attached();
  return interpreter ? &interpreter->context() : nullptr;
}

void raise_pending_interrupt() {
  if (const WaitingCall* call = WaitingCall::acted_for(); call && call->interrupted()) {
    throw_interrupted(*call);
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

std::optional<UfuncLoop> loop_of(PyObject* object, DType dtype) {
  if (std::string_view(Py_TYPE(object)->tp_name) != "numpy.ufunc") return std::nullopt;
  const auto* ufunc = reinterpret_cast<PyUFuncObject*>(object);
  const char code = dtype == DType::Float32 ? NPY_FLOAT : NPY_DOUBLE;
  for (int i = 0; i < ufunc->ntypes; ++i) {
    const std::string_view types(ufunc->types + i * ufunc->nargs, ufunc->nargs);
    if (types.find_first_not_of(code) == types.npos) {
      return UfuncLoop{ufunc->functions[i], ufunc->data ? ufunc->data[i] : nullptr};
    }
  }
  return std::nullopt;
}

// NumPy imports in the main interpreter only, so a tenant goes there to read the pointers.
std::optional<UfuncLoop> find_loop(const char* name, DType dtype) {
  if (!Interpreter::main().is_open() || Py_IsFinalizing()) return std::nullopt;
  const bool from_main = Entry::is_inside(Interpreter::main());
  const Entry in_main(Interpreter::main());
  try {
    return loop_of(import_module("numpy").attr(name).get(), dtype);
  } catch (const PythonError& error) {
    if (PyErr_GivenExceptionMatches(error.exception(), PyExc_ImportError)) return std::nullopt;
    if (from_main) throw;
    throw error.to_data();
  }
}

constexpr RuntimeHooks kHooks = {
    .attached_thread = []() -> void* { return PyThreadState_GetUnchecked(); },
    .attached_context = attached_context,
    .release_gil = []() -> void* { return suspend_thread(); },
    .reacquire_gil = [](void* state) { resume_thread(static_cast<PyThreadState*>(state)); },
    .check_interrupt = raise_pending_interrupt,
    .find_ufunc_loop = find_loop,
};

}  // namespace

void install_python_hooks() { install_runtime_hooks(&kHooks); }

}  // namespace pyinterp
