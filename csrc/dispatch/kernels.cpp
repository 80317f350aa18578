// The kernels that the dispatcher itself supplies, and the wrappers of C++ functions.
#include <algorithm>

#include "dispatch/dispatcher.h"
#include "dispatch/registry.h"

namespace pyinterp {
namespace {

// Calls usually skip it by their key set. It runs when a kernel above it asks for what is beneath.
Value fall_through(const Operator& op, DispatchKeySet keys, Args args) {
  const DispatchKey key = keys.highest();
  if (key == DispatchKey::Undefined) return missing_kernel()->call(op, keys, args);
  return op.redispatch(keys.below(key), args);
}

std::string what_is_missing(const Table& table, DispatchKey key, Args args) {
  if (table.below(key) && table.live.has(key)) {
    return concat("no kernel for ", key, " is beneath the one that passed the call on");
  }
  if (key != DispatchKey::Undefined) return concat("no kernel for ", key);
  return keys_of(args).bits()
             ? "every key of the call is excluded or falls through"
             : "no tensor or device argument chose a backend, and there is no composite kernel";
}

Value report_missing(const Operator& op, DispatchKeySet keys, Args args) {
  const ThreadState& thread = calling_thread();
  Context& context = *thread.context;
  const Table& table = context.table(op.entry()).at(thread.module_scope.module);
  std::string message = concat(what_is_missing(table, keys.highest(), args), " in ", context);
  std::string others;
  for (const Table::Candidate& candidate : table.candidates) {
    const Registration& other = *candidate.registration;
    // Fallbacks and the automatic BackendSelect kernel have no entry.
    if (!other.entry || other.kernel == fallthrough_kernel()) continue;
    const std::string name = concat(", ", candidate.key);
    if (!others.ends_with(name)) others += name;
  }
  if (!others.empty()) message += concat(" (it has kernels for ", others.substr(2), ')');
  if (const std::string reason = epitaph(context, op.name()); !reason.empty()) {
    message += concat("; ", reason);
  }
  throw_error(ErrorKind::NotImplemented, message);
}

auto find_device(const Schema& schema) {
  return std::ranges::find_if(schema.arguments, [](const Argument& argument) {
    return argument.name == "device" && argument.type.required().kind == Type::Kind::Device;
  });
}

Value select_backend(const Operator& op, DispatchKeySet keys, Args args) {
  // A tensor in a list or an optional has chosen already.
  if (keys_of(args).bits()) return fall_through(op, keys, args);
  const Value& device = args[find_device(op.schema()) - op.schema().arguments.begin()];
  const DispatchKey backend = backend_key(device.is_none() ? Device::CPU : device.to_device());
  return op.redispatch(keys.below(DispatchKey::BackendSelect) | DispatchKeySet{backend}, args);
}

class PythonKey final : public Kernel {
  Value call(const Operator& op, DispatchKeySet keys, Args args) const override {
    const Kernel* bindings = calling_thread().home->python_dispatch.load();
    return bindings ? bindings->call(op, keys, args) : fall_through(op, keys, args);
  }
};

template <class Body>
Value naming_errors(const Operator& op, Body body) {
  try {
    return body();
  } catch (Error& error) {
    error.attribute_to(op.name());
    error.blame(ErrorOrigin::Kernel);
    throw;
  }
}

class BoxedKernel final : public Kernel {
 public:
  explicit BoxedKernel(BoxedFunction function) : function_(function) {}
  Value call(const Operator& op, DispatchKeySet keys, Args args) const override {
    return naming_errors(op, [&] { return function_(op, keys, args); });
  }

 private:
  BoxedFunction function_;
};

class TypedKernel final : public Kernel {
 public:
  explicit TypedKernel(const detail::Function& function) : function_(function) {}

  Value call(const Operator& op, DispatchKeySet, Args args) const override {
    return naming_errors(op, [&] {
      // An interpreter may have defined the operator before this kernel was loaded.
      PYINTERP_CHECK(args.size() == function_.arguments.size(), "its C++ kernel takes ",
                     function_.arguments.size(), " arguments, not ", args.size());
      return function_.invoke(function_.pointer, args.data());
    });
  }

  bool matches(const Schema& schema) const override {
    const auto fits = [](auto matcher, const Argument& argument) { return matcher(argument.type); };
    if (!std::ranges::equal(function_.arguments, schema.arguments, fits)) return false;
    if (!function_.result || schema.returns.empty()) {
      return !function_.result && schema.returns.empty();
    }
    if (schema.returns.size() == 1) return function_.result(schema.returns[0].type);
    Type tuple;
    tuple.kind = Type::Kind::Tuple;
    for (const Argument& result : schema.returns) tuple.elements.push_back(result.type);
    return function_.result(tuple);
  }

 private:
  detail::Function function_;
};

}  // namespace

std::shared_ptr<const Kernel> make_kernel(BoxedFunction function) {
  return std::make_shared<BoxedKernel>(function);
}

std::shared_ptr<const Kernel> detail::make_kernel(const Function& function) {
  return std::make_shared<TypedKernel>(function);
}

std::shared_ptr<const Kernel> fallthrough_kernel() {
  static const auto& kernel = *new auto(make_kernel(fall_through));
  return kernel;
}

const Kernel* missing_kernel() {
  static const Kernel* const kernel = new BoxedKernel(report_missing);
  return kernel;
}

std::shared_ptr<const Kernel> backend_select_kernel() { return make_kernel(select_backend); }

std::shared_ptr<const Kernel> python_key_kernel() { return std::make_shared<PythonKey>(); }

bool is_factory(const Schema& schema) {
  const auto is_tensor = [](const Argument& a) { return a.type.kind == Type::Kind::Tensor; };
  return find_device(schema) != schema.arguments.end() &&
         std::ranges::none_of(schema.arguments, is_tensor);
}

}  // namespace pyinterp
