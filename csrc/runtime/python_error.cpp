#include "runtime/python_error.h"

#include "runtime/interpreter.h"

namespace pyinterp {
namespace {

std::string headline(const std::string& type, const std::string& message) {
  return message.empty() ? type : concat(type, ": ", message);
}

// A user's __str__ may raise, and must not replace the exception that it describes.
std::string message_of(PyObject* exception) {
  const PyRef text = PyRef::adopt(PyObject_Str(exception));
  const PyRef bytes = PyRef::adopt(
      text ? PyUnicode_AsEncodedString(text.get(), "utf-8", "backslashreplace") : nullptr);
  if (bytes) return PyBytes_AS_STRING(bytes.get());
  PyErr_Clear();
  return "<unprintable>";
}

}  // namespace

void throw_python_error() {
  PyRef exception = PyRef::adopt(PyErr_GetRaisedException());
  PYINTERP_CHECK(exception, "a Python call failed without setting an exception");
  throw PythonError(std::move(exception));
}

RemoteError::RemoteError(std::string type, std::string message, std::string traceback,
                         Value details)
    : Error(ErrorKind::Runtime, headline(type, message)),
      type(std::move(type)),
      message(std::move(message)),
      traceback(std::move(traceback)),
      details(std::move(details)) {
  mark_attributed();
}

PythonError::PythonError(PyRef exception)
    : PythonError(exception, Py_TYPE(exception.get())->tp_name, message_of(exception.get())) {}

PythonError::PythonError(PyRef& exception, std::string type, std::string message)
    : Error(ErrorKind::Runtime, headline(type, message)),
      exception_(std::make_shared<HomeRef>(std::move(exception))),
      type_(std::move(type)),
      message_(std::move(message)) {
  mark_attributed();
}

RemoteError PythonError::to_data() const {
  Bridge* bridge = exception_->home().bridge();
  if (bridge && exception()) {
    // The first description imports modules, and an interrupt there can leave the import lock held.
    const Interpreter::Undisturbed describing(exception_->home());
    try {
      const PyRef described = from_python("describe_error")(exception());
      const Value data = bridge->pack(described.get());
      return {type_, message_, std::string(data.items()[0].to_string()), data.items()[1]};
    } catch (const Error&) {
      // Describing runs Python, which may be out of stack, interrupted or shutting down.
    }
  }
  return {type_, message_, what(), Value()};
}

HomeRef::HomeRef(PyRef object)
    : home_(Interpreter::current().shared_from_this()), object_(object.release()) {}

HomeRef::~HomeRef() {
  home_->release([](void* object) { Py_XDECREF(static_cast<PyObject*>(object)); }, object_);
}

PyObject* HomeRef::get() const { return home_->is_attached() ? object_ : nullptr; }

}  // namespace pyinterp
