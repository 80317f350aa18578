// The one way in which this library runs Python.
#pragma once

#include "pool.h"
#include "runtime/call.h"

namespace pyinterp::deploy::detail {

/// Throws the exception that is being handled, as a PythonException if Python raised it.
[[noreturn]] void rethrow_as_data();

/// Runs `body` with the interpreter's GIL. Each operation enters for itself, because entries must
/// nest on one thread and sessions need not.
template <class Body>
auto inside(Native& native, Body body) {
  try {
    return call_inside(native, body);
  } catch (const Error&) {
    rethrow_as_data();
  }
}

/// A function of pyinterp/_tenants/deploy.py.
inline PyRef helper(const char* name) { return from_python("deploy_module").attr(name); }

}  // namespace pyinterp::deploy::detail
