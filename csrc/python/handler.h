// A kernel that calls a Python function.
#pragma once

#include "python/overload.h"

namespace pyinterp::python {

/// Tables hold a Handler and may drop it on any thread, so it owns no Python object. Those below
/// belong to the registration's handle, which the collector can see and which clears them.
class Handler final : public Kernel, public std::enable_shared_from_this<Handler> {
 public:
  /// What goes before the operator's arguments, in this order.
  enum Prefix { kBase = 1, kKeys = 2, kOperator = 4 };

  Handler(State& state, int prefix, bool hosted)
      : state(state),
        home_(state.interpreter.shared_from_this()),
        prefix_(prefix),
        hosted_(hosted) {}
  Value call(const Operator& op, DispatchKeySet keys, Args args) const override;

  State& state;
  /// The registration's kind, key, age and site, which stay known after its removal.
  Registration place{.kind = Registration::Kind::Kernel, .site = {}};
  mutable FieldLock lock;  ///< Guards the three below.
  mutable int64_t calls = 0;
  PyObject* function = nullptr;      ///< Null once removed.
  mutable PyObject* base = nullptr;  ///< That of the latest call, since the next is usually alike.

 private:
  /// Empty if the handler is gone, or returned NotImplemented.
  std::optional<Value> run(ThreadState& thread, const Operator& op, DispatchKeySet keys,
                           Args args) const;
  std::optional<Value> run_hosted(ThreadState& caller, const Operator& op, DispatchKeySet keys,
                                  Args args) const;

  std::shared_ptr<Interpreter> home_;
  int prefix_;
  bool hosted_;
};

/// The `base` of one call of `handler`.
PyRef base_for(const Handler& handler, const Operator& op, DispatchKeySet keys);

/// Adds `text` to an exception's notes, unless it is there already or cannot be added.
void add_note(PyObject* exception, std::string_view text);

/// Takes the pending Python exception, notes on it that `who` raised it, and throws it. `way_down`
/// tells a handler that keeps reaching itself what to call instead.
[[noreturn]] void throw_from(const std::string& who, std::string_view way_down);

}  // namespace pyinterp::python
