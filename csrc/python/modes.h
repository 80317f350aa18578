// The stack of TorchDispatchModes, which belongs to a (thread, interpreter) pair.
#pragma once

#include "python/capi.h"

namespace pyinterp::python {

/// Gives the thread an empty stack for a scope.
class HiddenModes {
 public:
  explicit HiddenModes(State& state);
  ~HiddenModes();

 private:
  PyRef stack_;
  PyRef hidden_;
};

/// Python is about to read a tensor's data with no operator. This calls `_before_read(tensor)` on
/// each active mode that has it, so that a trace can refuse.
void announce_read(PyObject* tensor);

}  // namespace pyinterp::python
