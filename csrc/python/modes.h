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

}  // namespace pyinterp::python
