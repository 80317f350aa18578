// Operators, kernels, and calls through the dispatcher.
#pragma once

#include <array>

#include "pyinterp/boxing.h"
#include "pyinterp/dispatch_key.h"

namespace pyinterp {

class OperatorEntry;

/// One definition of an operator. A name that is defined again gets a new Operator.
class Operator : public std::enable_shared_from_this<Operator> {
 public:
  Operator(Schema schema, Site site, OperatorEntry& entry, int64_t owner);

  const Schema& schema() const { return schema_; }
  /// "aten::add.Tensor"
  const std::string& name() const { return name_; }
  const Site& site() const { return site_; }

  /// Calls it as the calling interpreter, with one value for every argument of the schema. The
  /// result is None for no returns, and a Tuple for several.
  Value call(Args args) const;
  /// Calls the highest of `keys`, without looking at the arguments or the thread.
  Value redispatch(DispatchKeySet keys, Args args) const;

  OperatorEntry& entry() const { return entry_; }
  /// The id of the context that defined it; 0 for the base.
  int64_t owner() const { return owner_; }
  bool defined() const { return defined_.load(std::memory_order_relaxed); }
  void undefine() { defined_ = false; }

 private:
  OperatorEntry& entry_;
  int64_t owner_;
  std::atomic<bool> defined_{true};
  Schema schema_;
  std::string name_;
  Site site_;
};

/// The operator "ns::name.overload" as the calling interpreter sees it, or null.
std::shared_ptr<const Operator> find_operator(std::string_view name);
/// The overloads of "ns::name" that the calling interpreter sees, in the order of definition.
std::vector<std::shared_ptr<const Operator>> find_overloads(std::string_view name);
/// Every operator that the calling interpreter sees, sorted by name.
std::vector<std::shared_ptr<const Operator>> list_operators();

/// What runs for an operator on a key.
class Kernel {
 public:
  virtual ~Kernel() = default;
  /// The highest of `keys` is the key being run. The result owns its contents.
  virtual Value call(const Operator& op, DispatchKeySet keys, Args args) const = 0;
  /// Whether it can serve an operator with this schema.
  virtual bool matches(const Schema&) const { return true; }
};

/// Registered as a kernel or a fallback, it makes calls skip the key.
std::shared_ptr<const Kernel> fallthrough_kernel();

namespace detail {
template <class Result>
Result unbox_result(Value&& result) {
  if constexpr (std::same_as<Result, Value>) {
    return std::move(result);
  } else if constexpr (std::same_as<Result, Tensor>) {
    return std::move(result).to_tensor();
  } else if constexpr (!std::is_void_v<Result>) {
    return Box<Result>::from(result);
  }
}
}  // namespace detail

/// What a call on plain CPU tensors would meet, for a fused path that can do more than give way.
struct Observation {
  /// Whether a handler, mode, autocast or trace is in the way. The rest means nothing if so.
  bool observed = true;
  /// 0 if the built-in kernel would run. Otherwise the number of the library's own override that
  /// would, such as a lower precision, whose work the fused path must then do.
  uint8_t variant = 0;
  /// Whether `after` hooks must be given the operator's result.
  bool has_hooks = false;
};

/// A name to call from C++: `static const Op mm("aten::mm"); Tensor c = mm(a, b);`
/// Each call reaches whatever the calling interpreter has under that name, and takes no lock.
class Op {
 public:
  /// `name` must outlive the Op.
  explicit constexpr Op(const char* name) : name_(name) {}

  /// Missing trailing arguments take their defaults.
  Value call_boxed(Args args) const;

  template <class Result = Tensor, class... Ts>
  Result call(const Ts&... args) const {
    const std::array<Value, sizeof...(Ts)> boxed{box(args)...};
    return detail::unbox_result<Result>(call_boxed(boxed));
  }
  template <class... Ts>
  Tensor operator()(const Ts&... args) const {
    return call<Tensor>(args...);
  }

  /// Whether a call on plain CPU tensors would reach the built-in kernel and nothing else: the
  /// caller has no handler, hook, mode, autocast or trace in the way, in the module where it is
  /// now. Only then may a fused or short-cut path skip this operator.
  bool unobserved() const;
  /// Whether it is unobserved here, and would be in every other module too. A lower precision does
  /// not count as an observer.
  bool unobserved_anywhere() const;
  /// The question of `unobserved`, answered in more detail.
  Observation observation() const;
  /// Gives a result that a fused path computed to the caller's `after` hooks, and returns what they
  /// make of it. `args` has one value for every argument of the schema.
  Value run_after_hooks(Args args, Value result) const;

 private:
  OperatorEntry& entry() const;
  const char* name_;
  mutable std::atomic<OperatorEntry*> entry_{nullptr};
};

}  // namespace pyinterp
