// Matches the arguments of a Python call to a schema.
#pragma once

#include "python/convert.h"

namespace pyinterp::python {

/// The arguments of a vectorcall.
struct CallArguments {
  CallArguments(PyObject* const* args, size_t nargsf, PyObject* kwnames)
      : positional(args, PyVectorcall_NARGS(nargsf)),
        names(kwnames ? tuple_items(kwnames) : PyArgs()) {}

  /// Positional values, then one for each name.
  PyArgs all() const { return {positional.data(), positional.size() + names.size()}; }

  PyArgs positional;
  PyArgs names;
};

/// The type of `object`, for an error. A sequence is "list of int and str", to show which item is
/// wrong.
std::string describe_object(PyObject* object);

/// Whether PyTorch takes a number for this operator's tensors without trying its other overloads.
bool prefers_wrapped_numbers(const Operator& op);

/// One value for each argument of a schema. They borrow from the call and from the schema.
class BoundArguments {
 public:
  BoundArguments() {}
  BoundArguments(const BoundArguments&) = delete;
  ~BoundArguments() { clear(); }

  /// Returns false if the arguments do not fit, and then explains in `why` if that is given.
  bool bind(State& state, const Schema& schema, const CallArguments& call, Leniency leniency,
            std::string* why = nullptr);
  /// Takes whatever can be made to fit, or throws. `takes_numbers()` says whether a number may
  /// stand for a tensor.
  template <class Question>
  void bind_or_throw(State& state, const Operator& op, const CallArguments& call,
                     Question takes_numbers) {
    if (!bind_tensors(state, op.schema(), call)) bind_slowly(state, op, call, takes_numbers());
  }

  Args values() const { return {values_, size_}; }

 private:
  /// The commonest call: plain tensors by position, and defaults for the rest.
  bool bind_tensors(State& state, const Schema& schema, const CallArguments& call) {
    if (!call.names.empty()) return false;
    auto object = call.positional.begin();
    size_t count = 0;
    for (const Argument& formal : schema.arguments) {
      if (count == kInline) return false;
      if (object == call.positional.end()) {
        if (!formal.default_value) return false;
        new (inline_ + count++) Value(formal.default_value->borrowed());
      } else {
        if (formal.type.kind != Type::Kind::Tensor || formal.kwarg_only ||
            !Py_IS_TYPE(*object, state.objects.tensor_type))
          return false;
        new (inline_ + count++) Value(Value::borrow(tensor_in(*object++)));
      }
    }
    if (object != call.positional.end()) return false;
    size_ = count;  // All are borrowed, so a failure above leaves nothing to destroy.
    return true;
  }
  void bind_slowly(State& state, const Operator& op, const CallArguments& call,
                   bool numbers_as_tensors);

  /// Adds a None, for the caller to fill in.
  Value& next_value() { return *new (values_ + size_++) Value(); }

  void clear() {
    while (size_) values_[--size_].~Value();
  }

  static constexpr size_t kInline = 12;
  union {
    Value inline_[kInline];
  };
  std::unique_ptr<std::byte[]> spilled_;
  Value* values_ = inline_;
  size_t size_ = 0;
};

/// The way back: a kernel's arguments, without the trailing and keyword-only ones that equal their
/// defaults. Calls `positional(object)` and then `keyword(name, object)`.
template <class Positional, class Keyword>
[[gnu::always_inline]] inline void unbind(State& state, const PythonCall* call,
                                          const Schema& schema, Args args, Positional positional,
                                          Keyword keyword) {
  const std::vector<Argument>& formals = schema.arguments;
  const auto is_default = [&](size_t i) {
    return formals[i].default_value && *formals[i].default_value == args[i];
  };
  size_t keywords = formals.size();
  while (keywords && formals[keywords - 1].kwarg_only) --keywords;
  size_t count = keywords;
  while (count && args.size() == formals.size() && is_default(count - 1)) --count;

  for (size_t i = 0; i < count; ++i) positional(to_python(state, call, args[i]));
  for (size_t i = formals.size(); i < args.size(); ++i) positional(to_python(state, call, args[i]));
  for (size_t i = keywords; i < formals.size(); ++i) {
    if (!is_default(i)) keyword(py_str(formals[i].name), to_python(state, call, args[i]));
  }
}

/// Checks what Python returned against the schema. If it does not fit, says how in `why`, as in
/// "returned 3 values; its schema has 2".
bool bind_result(State& state, const Schema& schema, PyObject* result, Value& out,
                 std::string& why);

}  // namespace pyinterp::python
