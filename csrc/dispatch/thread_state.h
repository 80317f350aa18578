// What belongs to a (thread, interpreter) pair, and which pair is calling.
#pragma once

#include "core/per_thread.h"
#include "dispatch/context.h"
#include "pyinterp/caller.h"

namespace pyinterp {

struct NativeCall;

/// What every call reads comes first, and fits in one cache line.
struct alignas(64) ThreadState {
  /// Whose registrations calls see: `home`, except inside a hosted kernel, where it is the base.
  Context* context;
  LocalKeys keys;
  int depth = 0;
  /// Odd while a call is under way. See ReadGuard.
  std::atomic<uint64_t> epoch{0};
  /// The innermost call from Python, for the bindings.
  void* python_call = nullptr;
  int64_t home_id;
  /// Whether calls take the slow way, to be traced or timed. Other threads set it.
  std::atomic<bool> watched{false};
  /// Whether an `after` hook is running.
  bool in_hook = false;
  ModuleScope module_scope;
  /// The module in which calls are just now a handler's own, and not the model's. See LayerHook.
  const Module* handled_module = nullptr;
  RandomState* random;
  /// A call from Python that finds the stack below this address raises RecursionError.
  uintptr_t stack_floor = 0;
  /// The innermost call of an interpreter's own C++ kernel.
  const NativeCall* native_call = nullptr;
  /// How many `with` blocks of pyinterp's are open. See leave_scopes.
  size_t open_scopes = 0;
  /// The nanoseconds that finished Spans have covered, so that an outer one can leave them out.
  int64_t timed = 0;
  /// Null once the context is destroyed. Guarded by the registry's lock.
  Context* home;
};

/// This thread's two most needed states. It is one small block so that it fits in static TLS.
struct ThreadCache {
  ThreadState* calling = nullptr;
  ThreadState* recent = nullptr;
};
PYINTERP_STATIC_TLS extern constinit thread_local ThreadCache thread_cache;

ThreadState& find_thread_state(Context& context);

/// This thread's state in `context`.
inline ThreadState& thread_state(Context& context) {
  ThreadState* recent = thread_cache.recent;
  return recent && recent->home_id == context.id ? *recent : find_thread_state(context);
}

ThreadState& outside_thread_state();

/// The state of the calling interpreter.
inline ThreadState& calling_thread() {
  ThreadState* calling = thread_cache.calling;
  return calling ? *calling : outside_thread_state();
}

/// Makes `context` the calling interpreter for a scope, whether or not its GIL is held.
class CallingScope {
 public:
  explicit CallingScope(Context& context) : CallingScope(thread_state(context)) {}
  explicit CallingScope(ThreadState& thread)
      : thread(thread), before_(std::exchange(thread_cache.calling, &thread)) {}
  CallingScope(const CallingScope&) = delete;
  ~CallingScope() { thread_cache.calling = before_; }
  ThreadState& thread;

 private:
  ThreadState* before_;
};

/// Puts the caller's module scope back at the end of a scope, inside which `thread.module_scope`
/// may be assigned.
class ModuleScopeGuard {
 public:
  explicit ModuleScopeGuard(ThreadState& thread) : thread_(thread), before_(thread.module_scope) {}
  ModuleScopeGuard(ThreadState& thread, const ModuleScope& scope) : ModuleScopeGuard(thread) {
    thread.module_scope = scope;
  }
  ModuleScopeGuard(const ModuleScopeGuard&) = delete;
  ~ModuleScopeGuard() { thread_.module_scope = before_; }

 private:
  ThreadState& thread_;
  ModuleScope before_;
};

/// Leaves the newest of this thread's open `with` blocks (autocast, modes, overrides and the rest)
/// until `keep` remain. An interrupt can land where CPython skips an `__exit__`, so whoever calls
/// into an interpreter notes `open_scopes` first, and calls this if the call ends in an exception.
/// The thread holds that interpreter's GIL.
inline void leave_scopes(ThreadState& thread, size_t keep) noexcept {
  if (thread.open_scopes > keep) thread.home->leave_scopes.load()(thread, keep);
}

/// Keeps every table that this thread reads, and the kernels in it, alive for a scope.
///
/// Tables are immutable. A registration publishes a new one and retires the old, noting which
/// threads had an odd epoch just after. The old table is freed once each of them has moved on.
/// Both sides use sequentially consistent operations, so a thread either is noted or reads the new
/// table. An interpreter's tables wait for its own threads only.
class ReadGuard {
 public:
  explicit ReadGuard(ThreadState& thread) : thread_(thread) {
    if (thread.depth++ == 0) thread.epoch.fetch_add(1);
  }
  ReadGuard(const ReadGuard&) = delete;
  ~ReadGuard() {
    if (--thread_.depth == 0) {
      thread_.epoch.store(thread_.epoch.load(std::memory_order_relaxed) + 1,
                          std::memory_order_release);
    }
  }

 private:
  ThreadState& thread_;
};

/// What the Python runtime does for the layers below it.
struct RuntimeHooks {
  /// Null unless this thread holds a GIL. A host's every call asks, so it must be quick.
  void* (*attached_thread)();
  /// The context of the interpreter whose GIL this thread holds, or null.
  Context* (*attached_context)();
  /// Returns null if the thread held no GIL.
  void* (*release_gil)();
  void (*reacquire_gil)(void* state);
  void (*check_interrupt)();
  std::optional<UfuncLoop> (*find_ufunc_loop)(const char* name, DType dtype);
};
void install_runtime_hooks(const RuntimeHooks* hooks);

}  // namespace pyinterp
