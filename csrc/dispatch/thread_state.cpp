#include "dispatch/thread_state.h"

#include <unordered_map>

#include "core/per_thread.h"
#include "dispatch/dispatcher.h"
#include "dispatch/registry_state.h"
#include "dispatch/request.h"

namespace pyinterp {

constinit thread_local ThreadCache thread_cache;

namespace {

constinit std::atomic<const RuntimeHooks*> runtime{nullptr};

// This thread's states, by the id of their context.
struct States : std::unordered_map<int64_t, std::shared_ptr<ThreadState>> {
  ~States() {
    thread_cache = {};
    const RegistryLock registry;
    for (const auto& [id, state] : *this) {
      if (state->home) state->home->threads.erase(state);
    }
  }
};

}  // namespace

ThreadState& find_thread_state(Context& context) {
  States& states = per_thread<States>();
  auto found = states.find(context.id);
  if (found == states.end()) {
    auto state = std::make_shared<ThreadState>();
    state->context = state->home = &context;
    state->home_id = context.id;
    state->random = &context.random;
    state->stack_floor = find_stack_floor();
    const RegistryLock registry;
    std::erase_if(states, [](const auto& item) { return !item.second->home; });
    state->watched = context.profiled || show_dispatch_trace;
    context.threads.insert(state);
    found = states.emplace(context.id, std::move(state)).first;
  }
  thread_cache.recent = found->second.get();
  return *thread_cache.recent;
}

// Another extension module may call from an interpreter without passing through the bindings.
[[gnu::noinline]] static ThreadState& find_outside_thread_state() {
  const RuntimeHooks* hooks = runtime.load();
  Context* attached = hooks ? hooks->attached_context() : nullptr;
  return thread_state(attached ? *attached : base_context());
}

ThreadState& outside_thread_state() {
  const RuntimeHooks* hooks = runtime.load();
  if (!hooks || !hooks->attached_thread()) {
    ThreadState* recent = thread_cache.recent;
    if (recent && recent->home_id == 0) return *recent;
  }
  return find_outside_thread_state();
}

void install_runtime_hooks(const RuntimeHooks* hooks) { runtime = hooks; }

void ReleaseGil::release() {
  const RuntimeHooks* hooks = runtime.load();
  if (hooks) state_ = hooks->release_gil();
}

void ReleaseGil::reacquire() { runtime.load()->reacquire_gil(state_); }

void check_interrupt() {
  const RuntimeHooks* hooks = runtime.load();
  if (hooks) hooks->check_interrupt();
}

std::optional<UfuncLoop> find_ufunc_loop(const char* name, DType dtype) {
  const RuntimeHooks* hooks = runtime.load();
  return hooks ? hooks->find_ufunc_loop(name, dtype) : std::nullopt;
}

LocalKeys& local_keys() { return calling_thread().keys; }

RandomStream reserve_random(uint64_t count) {
  RandomState& random = *calling_thread().random;
  return {random.seed.load(), random.position.fetch_add(count)};
}

void manual_seed(uint64_t seed) {
  // The stream's position no longer shows whether a step has drawn from it.
  if (Request* request = Request::current()) request->was_inspected = true;
  RandomState& random = *calling_thread().random;
  random.seed = seed;
  random.position = 0;
}

}  // namespace pyinterp
