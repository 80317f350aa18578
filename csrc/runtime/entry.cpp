#include "runtime/entry.h"

#include <algorithm>
#include <climits>

#include "core/per_thread.h"

namespace pyinterp {

/// Gives up a thread's seats when it ends, without waiting for any GIL.
struct VisitedInterpreters : std::vector<std::weak_ptr<Interpreter>> {
  ~VisitedInterpreters() {
    for (const auto& visited : *this) {
      const auto interpreter = visited.lock();
      if (!interpreter || interpreter->phase_ == Interpreter::Phase::Abandoned) continue;
      // One step, so that a close finds the state either in its seat or in the queue.
      std::unique_lock lock(interpreter->mutex_);
      const auto seat = interpreter->seats_.find(PyThread_get_thread_ident());
      if (seat == interpreter->seats_.end() || !interpreter->takes_releases_) continue;
      PyThreadState* state = interpreter->seats_.extract(seat).mapped().state;
      interpreter->queue_release({Interpreter::delete_thread_state, state}, std::move(lock));
    }
  }
};

namespace {

struct Suspended : std::vector<PyThreadState*> {};

PyThreadState* find_suspended(const PyInterpreterState* interpreter) {
  const Suspended& stack = per_thread<Suspended>();
  const auto found =
      std::ranges::find(stack.rbegin(), stack.rend(), interpreter, &PyThreadState::interp);
  return found == stack.rend() ? nullptr : *found;
}

// Deleting a remembered state is the one way that CPython offers to forget it.
void forget_with_decoy(PyThreadState* state) {
  PyThreadState* decoy = PyThreadState_New(state->interp);
  if (!decoy) return;
#ifdef Py_GIL_DISABLED
  // Here even an unused state is on lists that only clearing it leaves, and attaching is no wait.
  PyEval_RestoreThread(decoy);
  PyThreadState_Clear(decoy);
  PyThreadState_DeleteCurrent();
#else
  state->_status.bound_gilstate = 0;
  decoy->_status.bound_gilstate = 1;
  PyThreadState_Delete(decoy);
#endif
}

// CPython remembers the last thread state that each thread used, and writes through that pointer
// when the thread attaches another. A close deletes cached states from another thread, so a thread
// that leaves for no interpreter must forget its own.
//
// A decoy costs a system call and a lock that all interpreters share. 3.14 keeps the pointer under
// a pthread key, so the first call looks for the key that the decoy clears, and later ones use it.
void forget(PyThreadState* state) {
  constexpr int kUnknown = -1, kNone = -2;
  static std::atomic<int> known{kUnknown};
  int key = known.load(std::memory_order_relaxed);
  if (key >= 0) {
    state->_status.bound_gilstate = 0;
    pthread_setspecific(key, nullptr);
    return;
  }
  if (key == kNone) return forget_with_decoy(state);
  for (key = PTHREAD_KEYS_MAX - 1; key >= 0 && pthread_getspecific(key) != state;) --key;
  forget_with_decoy(state);
  known = key >= 0 && !pthread_getspecific(key) ? key : kNone;
}

}  // namespace

PyThreadState* suspend_thread() {
  PyThreadState* state = PyThreadState_GetUnchecked();
  if (state) {
    per_thread<Suspended>().push_back(state);
    PyEval_SaveThread();
  }
  return state;
}

void resume_thread(PyThreadState* state) {
  PyEval_RestoreThread(state);
  per_thread<Suspended>().pop_back();
}

PyThreadState* suspended_thread() {
  const Suspended& stack = per_thread<Suspended>();
  return stack.empty() ? nullptr : stack.back();
}

bool Entry::is_inside(const Interpreter& interpreter) {
  PyThreadState* state = find_suspended(interpreter.state_);
  return interpreter.is_attached() ||
         (state && PyInterpreterState_GetID(state->interp) == interpreter.id_);
}

void Entry::enter(bool for_runtime) {
  PyThreadState* state = find_suspended(target_.state_);
  if (!state || PyInterpreterState_GetID(state->interp) != target_.id_) {
    // Checked before the lock too, which a forked child may have inherited locked.
    const auto check_open = [&] {
      PYINTERP_CHECK_AS(Interpreter, for_runtime || target_.is_open(), target_.context_,
                        " is closed");
    };
    check_open();
    const std::lock_guard lock(target_.mutex_);
    check_open();
    seat_ = &target_.seats_[PyThread_get_thread_ident()];
    seat_->running = !for_runtime;
    ++target_.entries_;
    state = seat_->state;
  }
  previous_ = suspend_thread();
  if (!state) {
    state = PyThreadState_New(target_.state_);
    if (!state) Py_FatalError("pyinterp: out of memory for a thread state");
    auto& visited = per_thread<VisitedInterpreters>();
    std::erase_if(visited, [](const auto& interpreter) { return interpreter.expired(); });
    visited.push_back(target_.weak_from_this());
  }
  PyEval_RestoreThread(state);
  switched_ = true;
  if (seat_ && !seat_->state) {
    const std::lock_guard lock(target_.mutex_);
    seat_->state = state;
  }
  if (seat_) target_.run_releases();
}

void Entry::leave() noexcept {
  if (seat_) {
    const std::lock_guard lock(target_.mutex_);
    seat_->running = seat_->stop = false;
    // An interrupt that came too late for this call must not hit the next.
    if (std::atomic_ref(seat_->state->async_exc).load(std::memory_order_relaxed)) {
      PyThreadState_SetAsyncExc(seat_->state->thread_id, nullptr);
    }
  }
  PyThreadState* state = PyEval_SaveThread();
  // Either way CPython forgets `state`, before the interpreter is free to close.
  if (previous_) {
    resume_thread(previous_);
  } else if (seat_) {
    forget(state);
  }
  if (seat_) {
    const std::lock_guard lock(target_.mutex_);
    --target_.entries_;
    if (!target_.is_open()) target_.changed_.notify_all();
  }
}

}  // namespace pyinterp
