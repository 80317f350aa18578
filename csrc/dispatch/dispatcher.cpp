#include "dispatch/dispatcher.h"

#include "dispatch/hooks.h"
#include "dispatch/registry.h"
#include "dispatch/registry_state.h"

namespace pyinterp {
namespace {

class Trampoline final : public Kernel {
  // Without noinline, the compiler guesses that every kernel is this one, and copies it into each
  // call path.
  [[gnu::noinline]] Value call(const Operator& op, DispatchKeySet keys, Args args) const override {
    const Table& table = table_for(calling_thread(), op);
    keys = keys & table.live;
    return table.top[static_cast<int>(keys.highest())]->call(op, keys, args);
  }
};

[[gnu::noinline]] Value dispatch_with_defaults(ThreadState& thread, const Operator& op, Args args) {
  const std::vector<Argument>& formals = op.schema().arguments;
  if (args.size() > formals.size()) return op.call(args);
  std::array<Value, 8> few;
  std::vector<Value> many(formals.size() > few.size() ? formals.size() : 0);
  Value* all = many.empty() ? few.data() : many.data();
  for (size_t i = 0; i < formals.size(); ++i) {
    PYINTERP_CHECK_AS(Argument, i < args.size() || formals[i].default_value, op.name(),
                      ": missing argument '", formals[i].name, "'");
    all[i] = i < args.size() ? args[i].borrowed() : formals[i].default_value->borrowed();
  }
  return dispatch(thread, op, {all, formals.size()});
}

}  // namespace

const Kernel* trampoline() {
  static const Kernel* const kernel = new Trampoline;
  return kernel;
}

DispatchKeySet keys_of_items(Args items) { return keys_of(items); }

std::string explain_undefined(Context& context, std::string_view name) {
  std::string reason = epitaph(context, name);
  if (reason.empty() && name.starts_with("aten::")) {
    reason = "if PyTorch has it, pyinterp.host_torch() in the main interpreter adds it";
  }
  return concat(name, ": no such operator is defined in ", context, reason.empty() ? "" : "; ",
                reason);
}

void throw_undefined(Context& context, std::string_view name) {
  throw_attributed(
      ErrorKind::Runtime, ErrorOrigin::Unknown,
      find_operator(name)
          ? concat(name, ": this handle is to a definition that is gone; look the name up again")
          : explain_undefined(context, name));
}

void throw_attributed(ErrorKind kind, ErrorOrigin origin, std::string message) {
  Error error(kind, std::move(message));
  error.mark_attributed();
  error.blame(origin);
  throw error;
}

void check_argument_count(const Operator& op, size_t count) {
  const Schema& schema = op.schema();
  const size_t expected = schema.arguments.size();
  PYINTERP_CHECK_AS(Argument, count == expected || (schema.is_vararg && count > expected),
                    op.name(), ": takes ", expected, " arguments, got ", count);
}

Value call_base(const Registration& registration, const Operator& op, DispatchKeySet keys,
                Args args) {
  ThreadState& thread = calling_thread();
  const ReadGuard guard(thread);
  const DispatchKey key = keys.highest();
  const auto* next = table_for(thread, op).below(key, rank_on(key, registration));
  return (next ? next->registration->kernel.get() : missing_kernel())->call(op, keys, args);
}

Operator::Operator(Schema schema, Site site, OperatorEntry& entry, int64_t owner)
    : entry_(entry),
      owner_(owner),
      schema_(std::move(schema)),
      name_(schema_.full_name()),
      site_(std::move(site)) {}

Value Operator::call(Args args) const {
  ThreadState& thread = calling_thread();
  check_visible(thread, *this);
  check_argument_count(*this, args.size());
  const CallingScope scope(thread);
  const ReadGuard guard(thread);
  return dispatch(thread, *this, args);
}

Value Operator::redispatch(DispatchKeySet keys, Args args) const {
  ThreadState& thread = calling_thread();
  check_visible(thread, *this);
  check_argument_count(*this, args.size());
  const CallingScope scope(thread);
  const ReadGuard guard(thread);
  return run_shared(Verb::Redispatch, thread, *this, entry_, keys, args);
}

OperatorEntry& Op::entry() const {
  OperatorEntry* entry = entry_.load(std::memory_order_acquire);
  if (!entry) [[unlikely]] {
    entry = &RegistryLock().entry(name_);
    entry_ = entry;
  }
  return *entry;
}

Value Op::call_boxed(Args args) const {
  ThreadState& thread = calling_thread();
  const OperatorEntry* known = entry_.load(std::memory_order_acquire);
  const OperatorEntry& named = known ? *known : entry();
  // Before the guard, whose fence holds up the loads that follow it.
  const DispatchKeySet keys = keys_of_call(thread, args);
  const CallingScope scope(thread);
  const ReadGuard guard(thread);
  const Operator* op = thread.context->table(named).op.get();
  if (!op) [[unlikely]]
    throw_undefined(*thread.context, name_);
  if (args.size() != op->schema().arguments.size())
    return dispatch_with_defaults(thread, *op, args);
  return run_shared(Verb::Call, thread, *op, named, keys, args);
}

Observation Op::observation() const {
  ThreadState& thread = calling_thread();
  constexpr LocalKeys usual;
  constexpr DispatchKeySet cpu = tensor_keys(Device::CPU);
  const DispatchKeySet keys = (cpu | thread.keys.included) - thread.keys.excluded;
  if (show_dispatch_trace || keys != (cpu | usual.included) - usual.excluded) return {};
  const ReadGuard guard(thread);
  Observation observation =
      thread.context->table(entry()).at(thread.module_scope.module).plain_call;
  if (thread.in_hook) observation.has_hooks = false;
  return observation;
}

bool Op::unobserved() const {
  const Observation found = observation();
  return !found.observed && !found.variant && !found.has_hooks;
}

bool Op::unobserved_anywhere() const {
  ThreadState& thread = calling_thread();
  const ReadGuard guard(thread);
  // A variant is the library's own kernel, which shows nobody its arguments.
  const Observation found = observation();
  return !found.observed && !found.has_hooks && !thread.context->table(entry()).by_module;
}

Value Op::run_after_hooks(Args args, Value result) const {
  ThreadState& thread = calling_thread();
  const CallingScope scope(thread);
  const ReadGuard guard(thread);
  const Table& table = thread.context->table(entry()).at(thread.module_scope.module);
  if (!table.op) throw_undefined(*thread.context, name_);
  check_argument_count(*table.op, args.size());
  pyinterp::run_after_hooks(thread, table, args, result);
  return result;
}

}  // namespace pyinterp
