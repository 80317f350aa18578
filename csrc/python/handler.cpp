#include "python/handler.h"

#include "python/copied_loans.h"
#include "python/modes.h"
#include "runtime/entry.h"

namespace pyinterp::python {
namespace {

PYINTERP_STATIC_TLS constinit thread_local Blame* innermost_blame = nullptr;

class HandlerCall {
 public:
  explicit HandlerCall(Args args) : blame(args), outer_(std::exchange(innermost_blame, &blame)) {}
  ~HandlerCall() { innermost_blame = outer_; }
  Blame blame;

 private:
  Blame* outer_;
};

// For its length, this thread's calls in the main interpreter see the base alone, and draw the
// caller's random numbers.
class BaseView {
 public:
  BaseView(ThreadState& thread, RandomState* random)
      : thread_(thread),
        context_(std::exchange(thread.context, &base_context())),
        random_(std::exchange(thread.random, random)),
        keys_(std::exchange(thread.keys, {})) {}
  ~BaseView() {
    thread_.context = context_;
    thread_.random = random_;
    thread_.keys = keys_;
  }

 private:
  ThreadState& thread_;
  Context* context_;
  RandomState* random_;
  LocalKeys keys_;
};

}  // namespace

void note_base_failure(const Error& error, Args args) {
  if (innermost_blame) innermost_blame->note_failure(error, args);
}

[[gnu::always_inline]] inline std::optional<Value> Handler::run(ThreadState& thread,
                                                                const Operator& op,
                                                                DispatchKeySet keys,
                                                                Args args) const {
  const PyRef callable = begin_call();
  if (!callable) return std::nullopt;
  state.check_alive();
  const auto who = [&] { return concat(op.name(), ": ", describe("kernel")); };
  // A hosted kernel is part of the base, and no fault of the caller's own overrides.
  const ErrorOrigin origin = hosted_ ? ErrorOrigin::Kernel : ErrorOrigin::Override;

  PythonCall* outer = PythonCall::on(thread);
  CallFrame frame(args.size() + 3);
  if (prefix_ & kBase) frame.add(base_for(*this, op, keys));
  if (prefix_ & kKeys) {
    const Table& table = thread.context->table(op.entry()).at(thread.module_scope.module);
    frame.add(py_int((keys & table.live).bits()));
  }
  if (prefix_ & kOperator) frame.add(overload_object(state, op));
  frame.add_arguments(state, outer, op.schema(), args);

  HandlerCall call(args);
  PyRef result = frame.call(thread, callable.get());
  if (!result) {
    PythonError error = take_error(who(), "call `base` (or get_kernel's result), not the operator");
    error.blame(hosted_ ? origin : call.blame.origin_of(error));
    throw error;
  }
  if (result.get() == Py_NotImplemented) return std::nullopt;
  std::optional<Value> value(std::in_place);
  std::string why;
  const bool fits = bind_result(state, op.schema(), result.get(), *value, why);
  if (fits && hosted_ && keys_of({&*value, 1}).has(DispatchKey::Python)) {
    why = "returned a tensor with a __torch_dispatch__, which a hosted kernel cannot hand over";
  }
  if (!why.empty()) throw_attributed(ErrorKind::Runtime, origin, concat(who(), ' ', why));
  compare_dtypes(args, *value);
  if (outer) outer->remember_result(std::move(result));
  return value;
}

[[gnu::always_inline]] inline std::optional<Value> Handler::run_own(ThreadState& thread,
                                                                    const Operator& op,
                                                                    DispatchKeySet keys,
                                                                    Args args) const {
  const Entry entry(*home_);
  return run(thread, op, keys, args);
}

[[gnu::noinline]] std::optional<Value> Handler::run_hosted(ThreadState& caller, const Operator& op,
                                                           DispatchKeySet keys, Args args) const {
  const CopiedLoans loans(op.schema(), args);
  const Entry entry(*home_);
  const CallingScope scope(home_->context());
  const ReadGuard nesting(scope.thread);
  const BaseView view(scope.thread, caller.random);
  const HiddenModes modes(state);
  try {
    std::optional<Value> result = run(scope.thread, op, keys, loans.args());
    return result ? std::optional(loans.give_back(std::move(*result))) : std::nullopt;
  } catch (const PythonError& error) {
    // The exception object can go to a caller in the main interpreter, and to no other.
    if (&caller == &scope.thread) throw;
    throw error.to_data();
  }
}

Value Handler::call(const Operator& op, DispatchKeySet keys, Args args) const {
  ThreadState& thread = calling_thread();
  std::optional<Value> result =
      hosted_ ? run_hosted(thread, op, keys, args) : run_own(thread, op, keys, args);
  if (result) return std::move(*result);
  return call_base(standing, op, keys, args);
}

}  // namespace pyinterp::python
