// Lets a worker thread do the work of a call whose own thread waits for it.
//
//   request's thread                         worker
//   WaitingCall call(wake);
//   (hands the work over, and waits          { ActingFor acting(call);  op.call(...); }
//    without its GIL)                        { ActingFor acting(call);  op.call(...); }
//   call.finish();
#pragma once

#include <functional>

#include "dispatch/thread_state.h"

namespace pyinterp {

/// The calling interpreter's call on this thread, for as long as others work for it. Whatever
/// would have interrupted this thread reaches those workers instead.
///
/// It is made and destroyed on one thread, which must wait until no worker acts for it. So a
/// handler that is stuck on a worker keeps its interpreter from closing, as it would anywhere.
class WaitingCall {
 public:
  /// `wake` runs on any thread when the call is interrupted, perhaps before this returns. The
  /// runtime holds a lock meanwhile, so `wake` should only notify: it may take a lock, provided
  /// that no holder of that lock calls an operator, takes a GIL, or makes or ends a WaitingCall.
  explicit WaitingCall(std::function<void()> wake = {});
  WaitingCall(const WaitingCall&) = delete;
  ~WaitingCall();

  /// Once true, it stays true.
  bool interrupted() const { return interrupted_.load(); }
  /// Stops listening for interrupts, and throws the one that came, if any. Call it on the call's
  /// own thread before using the workers' result or rethrowing their error.
  void finish();

  /// For the runtime.
  void interrupt();
  Context& home() const { return *caller_.home; }

  /// The call that this thread acts for, or null.
  static WaitingCall* acted_for();

 private:
  friend class ActingFor;
  void stop_listening();

  ThreadState& caller_;
  // Copies, since the waiting thread may itself act for other calls.
  Context* const context_;
  RandomState* const random_;
  const LocalKeys keys_;
  const bool in_hook_;
  const std::function<void()> wake_;
  std::atomic<bool> interrupted_{false};
  bool listening_ = false;
};

/// For a scope, this thread's operator calls are those of `call`: they meet its interpreter's
/// registrations, keys and random stream, and `check_interrupt` throws once it is interrupted.
/// The thread holds no GIL, and one thread at a time may act for a call.
///
/// Python's own per-thread state is still the worker's: modes, `threading.local` and context
/// variables. A `with` block of pyinterp's that a handler leaves open ends with this scope.
class ActingFor {
 public:
  explicit ActingFor(WaitingCall& call);
  ActingFor(const ActingFor&) = delete;
  ~ActingFor();

  ThreadState& thread() const { return scope_.thread; }

 private:
  const CallingScope scope_;
  WaitingCall* const call_before_;
  Context* const context_before_;
  RandomState* const random_before_;
  const LocalKeys keys_before_;
  const bool in_hook_before_;
  const size_t open_scopes_before_;
};

/// What the Python runtime does for the two classes above.
struct WaitingHooks {
  /// False if nothing can interrupt this thread's call.
  bool (*listen)(WaitingCall& call);
  void (*stop_listening)(WaitingCall& call);
  /// Throws what an interrupt is in the calling interpreter.
  void (*throw_interrupt)(WaitingCall& call);
  /// Calls `leave_scopes` with the interpreter's GIL.
  void (*leave_scopes)(ThreadState& thread, size_t keep) noexcept;
};
void install_waiting_hooks(const WaitingHooks* hooks);

}  // namespace pyinterp
