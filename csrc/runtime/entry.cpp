#include "runtime/entry.h"

#include <algorithm>

#include "core/per_thread.h"
#include "core/reserve.h"
#include "runtime/python_request.h"

namespace pyinterp {

/// Gives up an ending thread's states, without waiting for any GIL.
struct VisitedInterpreters : std::vector<std::weak_ptr<Interpreter>> {
  ~VisitedInterpreters() {
    for (const auto& visited : *this) {
      const auto interpreter = visited.lock();
      if (!interpreter || interpreter->phase_ == Interpreter::Phase::Abandoned) continue;
      // One step, so that a close finds the state either with its visitor or in the queue.
      std::unique_lock lock(interpreter->mutex_);
      const auto visitor = interpreter->visitors_.find(PyThread_get_thread_ident());
      if (visitor == interpreter->visitors_.end() || !interpreter->takes_releases_) continue;
      PyThreadState* state = interpreter->visitors_.extract(visitor).mapped().state;
      interpreter->queue_release({Interpreter::delete_thread_state, state}, std::move(lock));
    }
  }
};

namespace {

struct Suspended : std::vector<PyThreadState*> {};

// The newest state that this thread has suspended in an interpreter. Addresses are reused, so the
// id must agree too.
PyThreadState* find_suspended(const PyInterpreterState* interpreter, int64_t id) {
  const Suspended& stack = per_thread<Suspended>();
  const auto found =
      std::ranges::find(stack.rbegin(), stack.rend(), interpreter, &PyThreadState::interp);
  if (found == stack.rend()) return nullptr;
  return PyInterpreterState_GetID((*found)->interp) == id ? *found : nullptr;
}

[[noreturn]] void throw_closed(const Context& context) {
  fail(ErrorKind::Interpreter, context, " is closed");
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

PyThreadState* new_thread_state(PyInterpreterState* interpreter) {
  PyThreadState* state = PyThreadState_New(interpreter);
  while (!state && spend_reserve(0, Keep::Nothing)) state = PyThreadState_New(interpreter);
  return state;
}

// There is no memory for the thread's first state here, so its record is new too.
void Entry::turn_back() {
  {
    const std::lock_guard lock(target_.mutex_);
    target_.visitors_.erase(PyThread_get_thread_ident());
    --target_.entries_;
    target_.changed_.notify_all();
  }
  if (previous_) resume_thread(previous_);
  throw std::bad_alloc();
}

bool Entry::is_inside(const Interpreter& interpreter) {
  return interpreter.is_attached() || find_suspended(interpreter.state_, interpreter.id_);
}

void Entry::begin_visit(bool for_runtime, bool is_inside, PythonRequest* acting_for) {
  // A forked child may have inherited the mutex locked, and its interpreters count as abandoned.
  if (!for_runtime && target_.phase_ == Interpreter::Phase::Abandoned) {
    throw_closed(target_.context_);
  }
  const std::lock_guard lock(target_.mutex_);
  if (acting_for && acting_for->interrupted()) acting_for->throw_interrupted();
  Interpreter::Visitor* visitor = target_.own_visitor();
  const bool is_nested = visitor && visitor->is_running();
  if (is_inside && !is_nested) return;  // One of the interpreter's own threads is no visitor.
  if (!for_runtime && !is_nested && !target_.is_open()) throw_closed(target_.context_);

  visitor_ = visitor ? visitor : &target_.visitors_[PyThread_get_thread_ident()];
  ++target_.entries_;
  is_call_ = !for_runtime;
  if (is_call_) {
    ++visitor_->calls;
    acted_for_before_ = std::exchange(visitor_->acting_for, acting_for);
  }
}

void Entry::enter(bool for_runtime) {
  PyThreadState* state = find_suspended(target_.state_, target_.id_);
  PythonRequest* acting_for = for_runtime ? nullptr : PythonRequest::current(target_);
  // Going back into a call of the thread's own needs no bookkeeping.
  if (!state || acting_for) begin_visit(for_runtime, state != nullptr, acting_for);
  if (!state) state = visitor_->state;

  previous_ = suspend_thread();
  if (!state) {
    state = new_thread_state(target_.state_);
    if (!state) turn_back();
    auto& visited = per_thread<VisitedInterpreters>();
    std::erase_if(visited, [](const auto& interpreter) { return interpreter.expired(); });
    visited.push_back(target_.weak_from_this());
  }
  PyEval_RestoreThread(state);
  switched_ = true;
  if (!visitor_) return;
  if (!visitor_->state) {
    const std::lock_guard lock(target_.mutex_);
    visitor_->state = state;
  }
  target_.run_releases();
  if (acting_for == acted_for_before_ || !acting_for) return;
  lender_ = acting_for;
  if (lender_->lend_locals(state)) return;
  leave();
  throw std::bad_alloc();
}

bool Entry::end_visit() noexcept {
  const std::lock_guard lock(target_.mutex_);
  if (!is_call_) return !visitor_->is_running();
  --visitor_->calls;
  const PythonRequest* acted_for = std::exchange(visitor_->acting_for, acted_for_before_);
  const bool same_call_goes_on = visitor_->is_running() && acted_for == acted_for_before_;
  if (!same_call_goes_on) {
    // An interrupt that came too late for this call must not hit the next.
    visitor_->stop_asked.reset();
    if (cpython::has_async_exception(visitor_->state))
      cpython::take_async_exception(visitor_->state);
  }
  return !visitor_->is_running();
}

void Entry::leave() noexcept {
  if (lender_) lender_->take_locals_back(PyThreadState_Get());
  const bool is_outermost = visitor_ && end_visit();
  PyThreadState* state = PyEval_SaveThread();
  // The closer deletes cached states from its own thread, so CPython must forget this one before
  // the interpreter is free to close. Attaching another state has that effect too.
  if (previous_) {
    resume_thread(previous_);
  } else if (is_outermost) {
    cpython::forget_thread_state(state);
  }
  if (visitor_) {
    const std::lock_guard lock(target_.mutex_);
    --target_.entries_;
    if (!target_.is_open()) target_.changed_.notify_all();
  }
}

}  // namespace pyinterp
