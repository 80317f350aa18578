#include "dispatch/native.h"

#include <mutex>

#include "dispatch/blame.h"
#include "dispatch/dispatcher.h"
#include "dispatch/registry.h"
#include "pyinterp/underneath.h"

namespace pyinterp {

/// What `call_underneath` needs to know of the call that it continues.
struct NativeCall {
  const Registration& registration;
  const Operator& op;
  DispatchKeySet keys;
  mutable Blame blame;
};

namespace {

class NativeCallScope {
 public:
  NativeCallScope(ThreadState& thread, const NativeCall& call)
      : thread_(thread), outer_(std::exchange(thread.native_call, &call)) {}
  ~NativeCallScope() { thread_.native_call = outer_; }

 private:
  ThreadState& thread_;
  const NativeCall* outer_;
};

int64_t count_elements(Args args) {
  int64_t count = 0;
  for (const Value& arg : args) {
    // Each term is capped, since the sizes of expanded or meta tensors could overflow the sum.
    if (arg.is_tensor()) count += std::min(arg.to_tensor().numel(), ReleaseGil::kWorthwhile);
    if (arg.has_items()) count += count_elements(arg.items());
  }
  return count;
}

// Stands between the table and a C++ kernel that belongs to one interpreter.
class PrivateKernel final : public Kernel {
 public:
  PrivateKernel(std::shared_ptr<const Kernel> kernel, const Registration& registration)
      : kernel_(std::move(kernel)), registration_(registration) {}

  Value call(const Operator& op, DispatchKeySet keys, Args args) const override {
    ThreadState& thread = calling_thread();
    calls.fetch_add(1, std::memory_order_relaxed);
    const NativeCall call{registration_, op, keys, Blame(args)};
    const NativeCallScope scope(thread, call);
    // The library's own variants release the GIL, and raise errors, as built-in kernels do.
    if (registration_.variant) return kernel_->call(op, keys, args);
    check_stack(thread);
    try {
      const ReleaseGil unlocked(count_elements(args));
      return kernel_->call(op, keys, args);
    } catch (Error& error) {
      error.blame(call.blame.origin_of(error));
      throw;
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& other) {
      throw_attributed(ErrorKind::Runtime, ErrorOrigin::Override,
                       concat(op.name(), ": the kernel at ", registration_.site, " (",
                              *thread.context, ") threw: ", other.what()));
    }
  }
  bool matches(const Schema& schema) const override { return kernel_->matches(schema); }

  mutable std::atomic<int64_t> calls{0};

 private:
  std::shared_ptr<const Kernel> kernel_;
  const Registration& registration_;  // It owns this kernel, and every table that calls it does.
};

struct Offers {
  std::mutex mutex;
  std::map<std::string, std::vector<NativeRequest>, std::less<>> by_label;
};

Offers& offers() {
  static Offers& instance = *new Offers;
  return instance;
}

}  // namespace

void offer_override(std::string_view label, std::string_view op,
                    std::shared_ptr<const Kernel> kernel, uint8_t variant, const Site& site) {
  const std::lock_guard lock(offers().mutex);
  offers().by_label[std::string(label)].push_back({.kind = Registration::Kind::Kernel,
                                                   .text = std::string(op),
                                                   .key = DispatchKey::OverrideCPU,
                                                   .kernel = std::move(kernel),
                                                   .site = site,
                                                   .variant = variant});
}

std::vector<NativeRequest> offered_overrides(std::string_view label) {
  const std::lock_guard lock(offers().mutex);
  const auto found = offers().by_label.find(label);
  PYINTERP_CHECK_AS(Value, found != offers().by_label.end(),
                    "there are no native overrides called ", label);
  return found->second;
}

NativeRegistration register_native(Context& context, const NativeRequest& request,
                                   std::shared_ptr<const Where> where) {
  if (request.kind == Registration::Kind::Definition) {
    return {define_operator(context, parse_schema(request.text), request.site), nullptr};
  }
  auto registration = std::make_shared<Registration>(Registration{.kind = request.kind,
                                                                  .key = request.key,
                                                                  .kernel = request.kernel,
                                                                  .site = request.site,
                                                                  .where = std::move(where),
                                                                  .variant = request.variant});
  std::shared_ptr<const std::atomic<int64_t>> calls;
  if (request.kernel != fallthrough_kernel()) {
    const auto kernel = std::make_shared<PrivateKernel>(request.kernel, *registration);
    calls = {kernel, &kernel->calls};
    registration->kernel = kernel;
  }
  return {add_registration(context, request.text, std::move(registration)), std::move(calls)};
}

Value call_underneath_boxed(Args args) {
  const NativeCall* call = calling_thread().native_call;
  PYINTERP_CHECK(call, "call_underneath is for a kernel that was loaded with load_inline or with ",
                 "scope=\"interpreter\", on the thread that it was called on");
  check_argument_count(call->op, args.size());
  try {
    return call_base(call->registration, call->op, call->keys, args);
  } catch (const Error& error) {
    call->blame.note_failure(error, args);
    throw;
  }
}

}  // namespace pyinterp
