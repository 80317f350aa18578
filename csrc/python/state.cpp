#include "python/state.h"

#include "python/capi.h"

namespace pyinterp::python {
namespace {

// In the order of Helper.
constexpr const char* kHelpers[] = {"rebuild_error", "simplify", "unpickle",
                                    "resolve",       "run_rule", "run_subclasses"};
static_assert(std::size(kHelpers) == static_cast<size_t>(Helper::Count));

PyObject* exception_type(const State::Objects& objects, ErrorKind kind) {
  // In the order of ErrorKind.
  PyObject* const types[] = {
      PyExc_RuntimeError,      PyExc_TypeError,           PyExc_ValueError,
      PyExc_IndexError,        PyExc_NotImplementedError, PyExc_MemoryError,
      PyExc_BufferError,       PyExc_RecursionError,      PyExc_OSError,
      PyExc_FileNotFoundError, objects.argument_error,    objects.interpreter_error};
  PyObject* type = types[static_cast<int>(kind)];
  return type ? type : PyExc_RuntimeError;
}

void set_error(PyObject* type, std::string_view message) {
  const PyRef text =
      PyRef::adopt(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "replace"));
  if (text) PyErr_SetObject(type, text.get());
}

// Puts an error's origin on the exception that is being raised for it.
void record_origin(ErrorOrigin origin) {
  if (origin == ErrorOrigin::Unknown) return;
  PyObject* exception = PyErr_GetRaisedException();
  const std::string_view name = name_of(origin);
  const PyRef key = PyRef::adopt(PyUnicode_InternFromString("_pyinterp_origin"));
  const PyRef value = PyRef::adopt(PyUnicode_FromStringAndSize(name.data(), std::ssize(name)));
  // This passes by the class's own __setattr__, which a frozen dataclass would raise from.
  if (key && value) PyObject_GenericSetAttr(exception, key.get(), value.get());
  PyErr_SetRaisedException(exception);
}

}  // namespace

State& State::current() {
  auto& state = *static_cast<State*>(Interpreter::current().bridge());
  state.check_alive();
  return state;
}

PyRef State::helper(Helper which) {
  const std::atomic_ref slot(objects.helpers[static_cast<int>(which)]);
  if (PyObject* known = slot.load(std::memory_order_acquire)) return PyRef::share(known);
  PyRef function = from_python(kHelpers[static_cast<int>(which)]);
  PyObject* empty = nullptr;
  if (slot.compare_exchange_strong(empty, function.get())) Py_INCREF(function.get());
  return function;
}

void State::raise_current() noexcept {
  try {
    try {
      throw;
    } catch (const RemoteError& error) {
      const PyRef exception =
          helper(Helper::Rebuild)(py_str(error.type).get(), py_str(error.message).get(),
                                  py_str(error.traceback).get(), unpack(error.details).get());
      PyErr_SetRaisedException(Py_NewRef(exception.get()));
      record_origin(error.origin());
    }
  } catch (const PythonError& error) {
    if (PyObject* exception = error.exception()) {
      PyErr_SetRaisedException(Py_NewRef(exception));
    } else {
      set_error(PyExc_RuntimeError, error.what());
    }
    record_origin(error.origin());
  } catch (const Error& error) {
    set_error(exception_type(objects, error.kind()), error.what());
    record_origin(error.origin());
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    set_error(PyExc_RuntimeError, error.what());
  } catch (...) {
    set_error(PyExc_RuntimeError, "a C++ kernel threw something that is not a std::exception");
  }
}

}  // namespace pyinterp::python
