// A request as part of the caller's state (law 8).
//
// No thread belongs to a request. Whichever does its next piece of work acts for it meanwhile:
//
//   { ActingFor acting(request);  op.call(...); }      on one thread
//   { ActingFor acting(request);  op.call(...); }      later, on another
#pragma once

#include "core/memory_account.h"
#include "dispatch/thread_state.h"

namespace pyinterp {

/// How `pyinterp::sample` picks a request's tokens.
struct Sampling {
  double temperature = 0;  ///< 0 picks the likeliest.
  int64_t top_k = 0;       ///< 0 keeps all.
  double top_p = 1;
  double min_p = 0;
  /// These change the logits before the operator sees them.
  double repetition_penalty = 1, presence_penalty = 0, frequency_penalty = 0;
  std::vector<std::pair<int64_t, double>> logit_bias = {};
  /// A stream apart from the handlers', so that their draws do not change which token is picked.
  RandomStream random{};
};

/// One thread at a time uses a request, apart from `interrupted`.
class Request {
 public:
  /// It starts inside the blocks that `setup` left entered, if that is not null.
  Request(Context& home, const Request* setup);
  Request(const Request&) = delete;

  /// The request that this thread acts for, if it is one of `home`.
  static Request* current(const Context& home);
  static Request* current();

  /// Once true, it stays true, and `check_interrupt` throws for whoever acts for the request.
  bool interrupted() const { return interrupted_.load(); }
  void mark_interrupted() { interrupted_ = true; }
  [[noreturn]] void throw_interrupted() const;

  Context& home;
  RandomState random;
  Sampling sampling;
  /// What its large tensors count against. Null is no limit.
  Ref<MemoryAccount> memory;
  /// Whether other requests may be running in its interpreter, which a registration would reach.
  bool is_concurrent = false;

  // What `current_request()` shows. `description` is None while a tenant is being set up.
  Value description;
  std::vector<int64_t> tokens;
  size_t prompt_tokens = 0;
  /// The tokens of this step.
  int64_t begin = 0, end = 0;

  // What its handlers leave for the engine.
  std::vector<Value> emitted;
  bool stop_asked = false;
  /// Whether they have used more of the request than a prefix's key covers.
  bool was_inspected = false;
  /// How its last task ended.
  Value result;
  std::exception_ptr error;

 private:
  friend class ActingFor;
  std::atomic<bool> interrupted_{false};
  // These are in the thread's state while it acts for the request.
  LocalKeys keys_;
  ModuleScope module_scope_;
  size_t open_scopes_ = 0;
};

/// For a scope, this thread's operator calls are those of a request: they meet its interpreter's
/// registrations, and its own keys, blocks and random stream. The thread holds no GIL, or that of
/// another interpreter.
class ActingFor {
 public:
  explicit ActingFor(Request& request);
  ActingFor(const ActingFor&) = delete;
  ~ActingFor();

  ThreadState& thread() const { return scope_.thread; }

 private:
  void swap_state();

  const CallingScope scope_;
  const ChargeTo charging_;
  Request& request_;
  Request* const request_before_;
  RandomState* const random_before_;
};

}  // namespace pyinterp
