// The call path. After the first calls (see registry_state.h) it takes no lock, and writes only to
// the calling thread's own state.
#pragma once

#include "dispatch/thread_state.h"

namespace pyinterp {

/// Set by PYINTERP_SHOW_DISPATCH_TRACE.
extern const bool show_dispatch_trace;

/// Says why the caller cannot use the operator of this name.
std::string explain_undefined(Context& context, std::string_view name);
[[noreturn]] void throw_undefined(Context& context, std::string_view name);
/// Throws an error whose message already names its operator.
[[noreturn]] void throw_attributed(ErrorKind kind, ErrorOrigin origin, std::string message);
void check_argument_count(const Operator& op, size_t count);

/// The value of `ThreadState::stack_floor` for this thread.
uintptr_t find_stack_floor();
void report_full_stack();
/// Throws a RecursionError unless the stack has room for a kernel. Some have large frames, and
/// CPython's own check leaves too little for those.
inline void check_room_for_kernel(const ThreadState& thread) {
  if (reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) < thread.stack_floor) [[unlikely]]
    report_full_stack();
}
/// Whether enough calls are under way for `check_stack` to look.
inline bool is_deeply_nested(const ThreadState& thread) { return thread.depth >= 4; }
/// Throws a RecursionError if kernels have called each other nearly to the end of the stack.
void check_stack(const ThreadState& thread);

enum class Verb : uint8_t { Call, Redispatch };
/// Traces or times a call, for a thread that is `watched`.
Value call_watched(Verb verb, ThreadState& thread, const Operator& op, DispatchKeySet keys,
                   Args args);

DispatchKeySet keys_of_items(Args items);

inline DispatchKeySet keys_of(Args args) {
  static constexpr DispatchKeySet by_device[kNumDevices] = {
      tensor_keys(Device::CPU), tensor_keys(Device::Meta), tensor_keys(Device::PrivateUse1)};
  DispatchKeySet keys;
  for (const Value& arg : args) {
    if (arg.is_tensor()) {
      const Tensor& tensor = arg.to_tensor();
      keys = keys | by_device[static_cast<int>(tensor.device())];
      if (tensor.subclass()) keys = keys | DispatchKeySet{DispatchKey::Python};
    } else if (arg.has_items()) {
      keys = keys | keys_of_items(arg.items());
    }
  }
  return keys;
}

inline void check_visible(const ThreadState& thread, const Operator& op) {
  if (!op.defined() || (op.owner() != 0 && op.owner() != thread.context->id)) [[unlikely]] {
    throw_undefined(*thread.context, op.name());
  }
}

/// Runs the shared table's entry for the highest of `keys`. The caller holds a ReadGuard.
/// `entry` is the operator's: a caller that has it already saves a chain of dependent loads.
[[gnu::always_inline]] inline Value run_entry(const Operator& op, const OperatorEntry& entry,
                                              DispatchKeySet keys, Args args) {
  keys = keys & entry.live.load();
  return entry.kernels[static_cast<int>(keys.highest())].load()->call(op, keys, args);
}

/// The same, after giving a trace or a profile its turn.
[[gnu::always_inline]] inline Value run_shared(Verb verb, ThreadState& thread, const Operator& op,
                                               const OperatorEntry& entry, DispatchKeySet keys,
                                               Args args) {
  if (thread.watched.load(std::memory_order_relaxed)) [[unlikely]]
    return call_watched(verb, thread, op, keys, args);
  return run_entry(op, entry, keys, args);
}

inline DispatchKeySet keys_of_call(const ThreadState& thread, Args args) {
  return (keys_of(args) | thread.keys.included) - thread.keys.excluded;
}

/// A whole call, for a caller that holds a ReadGuard and has one value for each argument.
inline Value dispatch(ThreadState& thread, const Operator& op, Args args) {
  return run_shared(Verb::Call, thread, op, op.entry(), keys_of_call(thread, args), args);
}

/// The table through which `thread` calls `op` where it is now. The caller holds a ReadGuard.
inline const Table& table_for(const ThreadState& thread, const Operator& op) {
  const Table* table = thread.context->own_table(op.entry());
  if (!table || table->op.get() != &op) table = op.entry().base.load();
  if (table->op.get() != &op) [[unlikely]]
    throw_undefined(*thread.context, op.name());
  return table->at(thread.module_scope.module);
}

/// Runs what the highest of `keys` would run if `registration` and all above it were gone.
Value call_base(const Registration& registration, const Operator& op, DispatchKeySet keys,
                Args args);

}  // namespace pyinterp
