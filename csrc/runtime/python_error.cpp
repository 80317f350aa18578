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

ErrorOrigin origin_of(PyObject* exception) {
  PyObject* found = nullptr;
  PyObject_GetOptionalAttrString(exception, "_pyinterp_origin", &found);
  const PyRef attribute = PyRef::adopt(found);
  const char* name = attribute ? PyUnicode_AsUTF8(attribute.get()) : nullptr;
  PyErr_Clear();  // A user's __getattr__ may have raised, or given something that is not a str.
  return name ? parse_error_origin(name) : ErrorOrigin::Unknown;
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
  blame(origin_of(this->exception()));
}

RemoteError PythonError::to_data() const {
  RemoteError data = describe();
  data.blame(origin());
  return data;
}

RemoteError PythonError::describe() const {
  Bridge* bridge = exception_->home().bridge();
  if (bridge && exception()) {
    // An interrupt here would replace the description of the exception that ended the call.
    const Interpreter::Undisturbed describing(exception_->home());
    try {
      const PyRef described = from_python("describe_error")(exception());
      const Value data = bridge->pack(described.get());
      const std::string traceback(data.items()[0].to_string());
      const Value& details = data.items()[1];
      return {type_, message_, traceback, details};
    } catch (const Error&) {
      // Describing runs Python, which may be out of stack, interrupted or shutting down.
    }
  }
  return {type_, message_, what(), Value()};
}

void report_unraisable(const PythonError& error, const char* context) {
  PyErr_SetRaisedException(Py_NewRef(error.exception()));
  PyErr_FormatUnraisable("Exception ignored while %s", context);
}

}  // namespace pyinterp
