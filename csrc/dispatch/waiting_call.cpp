#include "dispatch/waiting_call.h"

namespace pyinterp {
namespace {

constinit std::atomic<const WaitingHooks*> runtime{nullptr};
constinit thread_local WaitingCall* acted_for_call = nullptr;

}  // namespace

void install_waiting_hooks(const WaitingHooks* hooks) { runtime = hooks; }

WaitingCall::WaitingCall(std::function<void()> wake)
    : caller_(calling_thread()),
      context_(caller_.context),
      random_(caller_.random),
      keys_(caller_.keys),
      in_hook_(caller_.in_hook),
      wake_(std::move(wake)) {
  if (const WaitingHooks* hooks = runtime.load()) listening_ = hooks->listen(*this);
}

WaitingCall::~WaitingCall() { stop_listening(); }

void WaitingCall::stop_listening() {
  if (std::exchange(listening_, false)) runtime.load()->stop_listening(*this);
}

void WaitingCall::finish() {
  stop_listening();
  if (interrupted()) runtime.load()->throw_interrupt(*this);
}

void WaitingCall::interrupt() {
  const bool was_interrupted = interrupted_.exchange(true);
  if (!was_interrupted && wake_) wake_();
}

WaitingCall* WaitingCall::acted_for() { return acted_for_call; }

ActingFor::ActingFor(WaitingCall& call)
    : scope_(call.home()),
      call_before_(std::exchange(acted_for_call, &call)),
      context_before_(std::exchange(thread().context, call.context_)),
      random_before_(std::exchange(thread().random, call.random_)),
      keys_before_(std::exchange(thread().keys, call.keys_)),
      in_hook_before_(std::exchange(thread().in_hook, call.in_hook_)),
      open_scopes_before_(thread().open_scopes) {}

ActingFor::~ActingFor() {
  ThreadState& worker = thread();
  // Or the next request that this worker takes would run inside them.
  if (worker.open_scopes > open_scopes_before_) [[unlikely]] {
    runtime.load()->leave_scopes(worker, open_scopes_before_);
  }
  worker.context = context_before_;
  worker.random = random_before_;
  worker.keys = keys_before_;
  worker.in_hook = in_hook_before_;
  acted_for_call = call_before_;
}

}  // namespace pyinterp
