// Python exceptions on their way through C++.
#pragma once

#include "pyinterp/value.h"
#include "runtime/py_ref.h"

namespace pyinterp {

/// An exception that has left its interpreter, as plain data.
class RemoteError : public Error {
 public:
  RemoteError(std::string type, std::string message, std::string traceback, Value details);

  std::string type;
  std::string message;
  std::string traceback;
  /// What pyinterp._interpreters.errors needs to make the exception again; None if it could not be
  /// described.
  Value details;
};

/// An exception object, to be raised again in the interpreter that it came from.
class PythonError : public Error {
 public:
  explicit PythonError(PyRef exception);

  /// Null outside its interpreter.
  PyObject* exception() const { return exception_->get(); }
  /// Call it before leaving the interpreter: later, the traceback is out of reach.
  RemoteError to_data() const;

 private:
  PythonError(PyRef& exception, std::string type, std::string message);
  RemoteError describe() const;

  std::shared_ptr<HomeRef> exception_;
  std::string type_;
  std::string message_;
};

/// Prints an error that has no caller to go to. Needs the GIL of its interpreter.
void report_unraisable(const PythonError& error, const char* context);

}  // namespace pyinterp
