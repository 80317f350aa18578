// The `with` blocks that a thread has open in one interpreter, and how each is sure to be left.
//
// An interrupt can land between any two calls, so no Python code can be trusted to finish undoing
// anything. Each block therefore makes its change and notes how to undo it in one call of C++, and
// its class sets `__exit__ = _C.exit_scope`. Three things can then leave it:
//
// 1. `__exit__`, which runs no Python code.
// 2. The end of the bound `__exit__`. A `with` statement looks that up before it calls `__enter__`.
//    If an interrupt lands after `__enter__` and before the block is protected, CPython drops the
//    bound method without calling it, and its destructor leaves the block.
// 3. `leave_scopes`, when a call into the interpreter ends in an exception. That covers subclasses
//    with an `__exit__` of their own, and blocks that were entered by hand.
#pragma once

#include <functional>

#include "dispatch/thread_state.h"
#include "python/capi.h"

namespace pyinterp::python {

struct OpenScope {
  /// The object of the `with` statement.
  PyRef owner;
  /// Undoes the block. It runs no Python code of ours.
  std::function<void(ThreadState& thread, PyObject* owner)> leave;
  /// For a module_scope: its module, and the weights that it was given or else null.
  const Module* module = nullptr;
  PyRef weights = {};
  /// Counts the blocks that this thread has entered.
  uint64_t serial = 0;
};

/// This thread's state in the interpreter whose GIL it holds.
inline ThreadState& own_thread(State& state) { return thread_state(state.interpreter.context()); }

/// Notes a block. Call it before making the change, which must not fail.
void open_scope(State& state, OpenScope scope);
/// Oldest first. Running Python code may change them.
std::span<const OpenScope> open_scopes(State& state);

void add_scopes(State& state, PyObject* module);

}  // namespace pyinterp::python
