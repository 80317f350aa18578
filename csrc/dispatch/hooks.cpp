#include "dispatch/hooks.h"

#include "dispatch/dispatcher.h"
#include "dispatch/profiler.h"
#include "dispatch/registry_state.h"

namespace pyinterp {
namespace {

using Hooks = std::span<const std::shared_ptr<const Registration>>;

class InsideHook {
 public:
  explicit InsideHook(ThreadState& thread) : thread_(thread) { thread.in_hook = true; }
  ~InsideHook() { thread_.in_hook = false; }

 private:
  ThreadState& thread_;
};

class AfterHooksKernel final : public Kernel {
  Value call(const Operator& op, DispatchKeySet keys, Args args) const override {
    ThreadState& thread = calling_thread();
    // Another thread may have removed the hooks since the trampoline chose this kernel.
    const Table& table = table_for(thread, op);
    if (!table.under_hooks)
      return table.top[static_cast<int>(keys.highest())]->call(op, keys, args);
    Value result = [&] {
      const HandlerCalls inner(thread, true);
      return table.under_hooks->call(op, keys, args);
    }();
    run_after_hooks(thread, table, args, result);
    return result;
  }
};

const Table* module_table(const ThreadState& thread) {
  return thread.context->own_table(module_overrides_entry());
}

// Runs the newest of `overrides`, with the rest as its base.
std::vector<Value> run_overrides(Hooks overrides, Args inputs, size_t outputs,
                                 const ModuleBody& original) {
  const HandlerCalls calls(calling_thread(), !overrides.empty());
  if (overrides.empty()) return original(inputs);
  const ModuleBody base = [&](Args given) {
    return run_overrides(overrides.first(overrides.size() - 1), given, outputs, original);
  };
  return overrides.back()->module_override->run(inputs, outputs, base);
}

}  // namespace

const Kernel* after_hooks_kernel() {
  static const Kernel* const kernel = new AfterHooksKernel;
  return kernel;
}

void LayerHook::run(const Operator& op, Args args, Value& result) const {
  const ThreadState& thread = calling_thread();
  if (thread.handled_module == thread.module_scope.module) {
    const Tensor& given = args[position_].to_tensor();
    const bool is_layers = &given.storage() == &weight_.storage() &&
                           given.storage_offset() == weight_.storage_offset();
    if (!is_layers) return;
  }
  hook_->run(op, args, result);
}

void run_after_hooks(ThreadState& thread, const Table& table, Args args, Value& result) {
  if (thread.in_hook || table.hooks.empty()) return;
  const InsideHook inside(thread);
  const Span span(thread, "after hooks");
  for (const auto& hook : table.hooks) hook->after->run(*table.op, args, result);
}

bool has_module_overrides(const ThreadState& thread) { return module_table(thread) != nullptr; }

Hooks module_overrides(ThreadState& thread, const Module& module) {
  const Table* table = module_table(thread);
  return table ? Hooks(table->at(&module).hooks) : Hooks();
}

std::optional<Site> find_module_override(ThreadState& thread, const Module& module) {
  const ReadGuard guard(thread);
  const Hooks overrides = module_overrides(thread, module);
  if (overrides.empty()) return std::nullopt;
  return overrides.back()->site;
}

std::vector<Value> call_module(ThreadState& thread, const ModuleScope& scope, Args inputs,
                               size_t outputs, const ModuleBody& original) {
  const CallingScope calling(thread);
  const ReadGuard guard(thread);
  const ModuleScopeGuard inside(thread, scope);
  const Span span(thread, "module override");
  return run_overrides(module_overrides(thread, *scope.module), inputs, outputs, original);
}

}  // namespace pyinterp
