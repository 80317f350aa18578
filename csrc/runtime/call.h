// A call into an interpreter from outside it, for the bindings and for deploy/.
#pragma once

#include "dispatch/thread_state.h"
#include "runtime/entry.h"
#include "runtime/python_error.h"

namespace pyinterp {

/// Runs `body` with the interpreter's GIL, as the calling interpreter. A Python exception comes out
/// as a RemoteError.
///
/// An interrupt can land where CPython skips an `__exit__`, and the thread's next call would then
/// run under that autocast or mode. So a call that fails leaves the scopes that it entered.
template <class Body>
auto call_inside(Interpreter& interpreter, Body body) {
  const Entry entry(interpreter);
  const CallingScope scope(interpreter.context());
  const size_t open_scopes = scope.thread.open_scopes;
  const auto put_scopes_back = [&] {
    const Interpreter::Undisturbed cleaning_up(interpreter);
    leave_scopes(scope.thread, open_scopes);
  };
  try {
    return body();
  } catch (const PythonError& error) {
    put_scopes_back();
    throw error.to_data();
  } catch (...) {
    put_scopes_back();
    throw;
  }
}

}  // namespace pyinterp
