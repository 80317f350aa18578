// pyinterp._C.Object: the base of Python classes that stand for a shared C++ Object.
#pragma once

#include "python/capi.h"

namespace pyinterp::python {

struct SharedObject {
  PyObject_HEAD Ref<Object> object;
};

/// A new instance of the object's Python class.
PyRef wrap_shared_object(State& state, Object& object);

/// The names of the capsules through which _host hands an Interpreter and a request to `call_in`.
inline constexpr const char* kInterpreterCapsule = "pyinterp.Interpreter";
inline constexpr const char* kRequestCapsule = "pyinterp.Request";

}  // namespace pyinterp::python
