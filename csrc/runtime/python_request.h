// A request in a Python interpreter. It owns what CPython keeps for each thread, which `Entry`
// lends to whichever thread acts for it.
#pragma once

#include "dispatch/request.h"
#include "runtime/cpython.h"
#include "runtime/interpreter.h"

namespace pyinterp {

class PythonRequest : public Request {
 public:
  /// Its context variables start as a copy of those that `setup` left, if that is not null.
  PythonRequest(std::shared_ptr<Interpreter> interpreter, std::shared_ptr<PythonRequest> setup);
  ~PythonRequest();

  /// The one that this thread acts for in `interpreter`, or null.
  static PythonRequest* current(Interpreter& interpreter) {
    return static_cast<PythonRequest*>(Request::current(interpreter.context()));
  }

  /// Stops it, and never blocks. True if that lands in Python code.
  bool interrupt() { return interpreter_->interrupt(*this); }
  /// Whether any of its work has run Python.
  bool has_entered() const { return has_entered_; }

 private:
  friend class Entry;
  friend class Interpreter;
  /// These two need the GIL. The first returns false if there is no memory to begin with.
  bool lend_locals(PyThreadState* state);
  void take_locals_back(PyThreadState* state) { cpython::swap_locals(state, locals_); }

  const std::shared_ptr<Interpreter> interpreter_;
  const std::shared_ptr<PythonRequest> setup_;
  cpython::ThreadLocals locals_;
  bool has_entered_ = false;
};

}  // namespace pyinterp
