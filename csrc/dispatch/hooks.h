// The two kinds of registration that are not kernels: `after` hooks and module overrides.
#pragma once

#include <functional>

#include "dispatch/thread_state.h"

namespace pyinterp {

/// Runs once an operator's CPU kernel has returned. Hooks do not run for the calls that a hook
/// makes, so one may call the operator that it follows.
class AfterHook {
 public:
  virtual ~AfterHook() = default;
  /// It may replace `result`.
  virtual void run(const Operator& op, Args args, Value& result) const = 0;
};

/// For a scope, says whether the calls made in the current module are a handler's own.
class HandlerCalls {
 public:
  HandlerCalls(ThreadState& thread, bool are_handlers)
      : thread_(thread),
        before_(std::exchange(thread.handled_module,
                              are_handlers ? thread.module_scope.module : nullptr)) {}
  HandlerCalls(const HandlerCalls&) = delete;
  ~HandlerCalls() { thread_.handled_module = before_; }

 private:
  ThreadState& thread_;
  const Module* before_;
};

/// A hook that is part of a layer, as an adapter's is. An override there may call the layer's
/// operator for a purpose of its own, which this one does not follow: of a handler's calls, it
/// follows only those with the layer's weight. The model's own call it follows with any weight,
/// since autocast or a mode may have converted that.
class LayerHook final : public AfterHook {
 public:
  /// `position` is that of the weight among the operator's arguments.
  LayerHook(std::shared_ptr<const AfterHook> hook, Tensor weight, size_t position)
      : hook_(std::move(hook)), weight_(std::move(weight)), position_(position) {}
  void run(const Operator& op, Args args, Value& result) const override;

 private:
  std::shared_ptr<const AfterHook> hook_;
  Tensor weight_;
  size_t position_;
};

/// Runs the hooks of `table`, oldest first. The caller holds a ReadGuard.
void run_after_hooks(ThreadState& thread, const Table& table, Args args, Value& result);

/// Computes a module's outputs from its inputs. It may be called any number of times.
using ModuleBody = std::function<std::vector<Value>(Args inputs)>;

/// Runs in scope of a whole module.
class ModuleOverride {
 public:
  virtual ~ModuleOverride() = default;
  /// Gives exactly `outputs` values, or throws. `base` is valid until it returns.
  virtual std::vector<Value> run(Args inputs, size_t outputs, const ModuleBody& base) const = 0;
};

/// Whether the caller has any module override. A run asks this once, and skips the rest if not.
bool has_module_overrides(const ThreadState& thread);

/// The site of the caller's newest override of exactly this module, if it has one. `module` comes
/// from `within`. It takes a lock only the first time that it is asked about a module.
std::optional<Site> find_module_override(ThreadState& thread, const Module& module);

/// Runs the caller's overrides of the module at `scope`, with `original` under the oldest, and
/// gives `outputs` values. `scope` is the caller's module scope meanwhile.
std::vector<Value> call_module(ThreadState& thread, const ModuleScope& scope, Args inputs,
                               size_t outputs, const ModuleBody& original);

/// The caller's overrides of exactly this module, oldest first. The caller holds a ReadGuard.
std::span<const std::shared_ptr<const Registration>> module_overrides(ThreadState& thread,
                                                                      const Module& module);

}  // namespace pyinterp
