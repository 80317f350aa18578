// `_C.Undoable`, the base class of registrations, libraries and profiles.
//
// It holds the steps that undo the object, and takes them all in one call of C++, where no
// interrupt can land. A step is a Handle, another Undoable, or a tuple of a built-in function and
// its arguments. They are taken, newest first, by `_undo()`, at the end of a `with` block, or when
// the object is collected.
#pragma once

#include "python/capi.h"

namespace pyinterp::python {

inline bool is_undoable(State& state, PyObject* object) {
  return PyObject_TypeCheck(object, state.objects.undoable_type);
}

/// `reason` is as for RegistrationHandle::remove.
void undo(PyObject* undoable, std::string_view reason);

/// Sets the reason that a `_C.Handle` gives if it is collected.
void set_handle_epitaph(PyObject* handle, std::string text);

/// Removes the registration of a `_C.Handle`.
void withdraw_handle(PyObject* handle, std::string_view reason);

/// Runs `body(state)` where nothing may be raised, and perhaps with an exception pending. It does
/// nothing once pyinterp has shut down.
template <class Body>
void clean_up(Body body) noexcept {
  auto* state = static_cast<State*>(Interpreter::current().bridge());
  if (!state || !state->objects.tensor_type) return;
  PyObject* pending = PyErr_GetRaisedException();
  const int status = guarded([&] {
    body(*state);
    return 0;
  });
  if (status < 0) PyErr_WriteUnraisable(nullptr);
  PyErr_SetRaisedException(pending);
}

/// `exit` is `_C.exit_scope`.
void add_undoable(State& state, PyObject* module, PyObject* exit);

}  // namespace pyinterp::python
