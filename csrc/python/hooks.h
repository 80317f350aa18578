// `after` hooks and module overrides that call a Python function.
#pragma once

#include "dispatch/hooks.h"
#include "python/callback.h"

namespace pyinterp::python {

class PythonAfterHook final : public AfterHook, public Callback {
 public:
  using Callback::Callback;
  void run(const Operator& op, Args args, Value& result) const override;
};

class PythonModuleOverride final : public ModuleOverride, public Callback {
 public:
  using Callback::Callback;
  std::vector<Value> run(Args inputs, size_t outputs, const ModuleBody& base) const override;

 private:
  /// Empty if the override is gone, or returned NotImplemented.
  std::optional<std::vector<Value>> try_run(Args inputs, size_t outputs,
                                            const ModuleBody& body) const;
};

void add_hooks(State& state, PyObject* module);

}  // namespace pyinterp::python
