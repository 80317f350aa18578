#include "python/callback.h"

namespace pyinterp::python {

std::string Callback::describe(std::string_view noun) const {
  return concat("the ", noun, " at ", site, " (", home_->context(), ')');
}

void Callback::note_change(const Tensor& result, std::string_view role, const Tensor& other) const {
  const std::lock_guard guard(lock);
  if (!change.empty()) return;
  change = concat("returned ", result.dtype(), ' ', result.shape(), ' ', role, ' ', other.dtype(),
                  ' ', other.shape());
}

void CallFrame::add_keyword(PyRef name, PyRef value) {
  if (!names_) names_ = PyRef::take(PyList_New(0));
  ok(PyList_Append(names_.get(), name.get()));
  add(std::move(value));
}

PyRef CallFrame::call_slowly(const ThreadState& thread, PyObject* function) {
  // Raised as if by the function, so that the error names the kernel that recursed.
  const int status = guarded([&] {
    check_stack(thread);
    return 0;
  });
  if (status < 0) return {};
  if (!names_) return vectorcall(function, size_, nullptr);
  const PyRef names = PyRef::take(PyList_AsTuple(names_.get()));
  return vectorcall(function, size_ - PyTuple_GET_SIZE(names.get()), names.get());
}

void add_note(PyObject* exception, std::string_view text) try {
  const PyRef raised = PyRef::share(exception), note = py_str(text);
  if (!ok(PyObject_HasAttrStringWithError(exception, "__notes__")) ||
      !ok(PySequence_Contains(raised.attr("__notes__").get(), note.get()))) {
    raised.attr("add_note")(note.get());
  }
} catch (const PythonError&) {
  // The user's exception matters more than the note.
}

PythonError take_error(const std::string& who, std::string_view way_down) {
  PyRef exception = PyRef::adopt(PyErr_GetRaisedException());
  PyObject* raised = exception.get();
  // With few calls under way, it was the handler's own code that recursed.
  if (Py_IS_TYPE(raised, &cast<PyTypeObject>(PyExc_RecursionError)) && calling_thread().depth > 8) {
    constexpr std::string_view kTooDeep = " recursed too deeply. To reach the kernel underneath, ";
    if (utf8(PyRef::take(PyObject_Repr(raised)).get()).find(kTooDeep) == std::string_view::npos) {
      PyException_SetArgs(raised, py_tuple(py_str(concat(who, kTooDeep, way_down))).get());
    }
  }
  add_note(raised, concat(who, " raised this"));
  return PythonError(std::move(exception));
}

void throw_from(const std::string& who, std::string_view way_down, const Blame& blame) {
  PythonError error = take_error(who, way_down);
  error.blame(blame.origin_of(error));
  throw error;
}

}  // namespace pyinterp::python
