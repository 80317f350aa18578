// pyinterp._C.Object: the base of Python classes that stand for a shared C++ Object.
#pragma once

#include "python/capi.h"

namespace pyinterp::python {

struct SharedObject {
  PyObject_HEAD Ref<Object> object;
};

/// The name of the capsule through which _host hands an Interpreter to `call_in`.
inline constexpr const char* kInterpreterCapsule = "pyinterp.Interpreter";

}  // namespace pyinterp::python
