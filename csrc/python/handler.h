// A kernel that calls a Python function.
#pragma once

#include "python/callback.h"

namespace pyinterp::python {

class Handler final : public Kernel, public Callback, public std::enable_shared_from_this<Handler> {
 public:
  /// What goes before the operator's arguments, in this order.
  enum Prefix { kBase = 1, kKeys = 2, kOperator = 4 };

  Handler(State& state, Site site, int prefix, bool hosted)
      : Callback(state, std::move(site)), prefix_(prefix), hosted_(hosted) {}
  Value call(const Operator& op, DispatchKeySet keys, Args args) const override;

  /// The registration's kind, key and age, by which `base` finds what is beneath it even after its
  /// removal.
  Registration standing{.kind = Registration::Kind::Kernel, .site = {}};

 private:
  /// Empty if the handler is gone, or returned NotImplemented.
  std::optional<Value> run(ThreadState& thread, const Operator& op, DispatchKeySet keys,
                           Args args) const;
  /// These two take the GIL that `run` needs.
  std::optional<Value> run_own(ThreadState& thread, const Operator& op, DispatchKeySet keys,
                               Args args) const;
  std::optional<Value> run_hosted(ThreadState& caller, const Operator& op, DispatchKeySet keys,
                                  Args args) const;

  int prefix_;
  bool hosted_;
};

/// Tells the innermost handler on this thread that its `base` threw `error` when given `args`.
void note_base_failure(const Error& error, Args args);

/// The `base` of one call of `handler`.
PyRef base_for(const Handler& handler, const Operator& op, DispatchKeySet keys);

}  // namespace pyinterp::python
