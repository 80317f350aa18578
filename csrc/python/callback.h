// A Python function that the dispatcher calls: a kernel, an `after` hook or a module override.
#pragma once

#include "dispatch/blame.h"
#include "python/overload.h"

namespace pyinterp::python {

/// Tables hold a Callback and may drop it on any thread, so it owns no Python object. Those below
/// belong to the registration's handle, which the collector can see and which clears them.
class Callback {
 public:
  Callback(State& state, Site site)
      : state(state), site(std::move(site)), home_(state.interpreter.shared_from_this()) {}

  /// Counts a call, and gives the function to call; null once it is removed.
  PyRef begin_call() const {
    const std::lock_guard guard(lock);
    if (function) ++calls;
    return PyRef::share(function);
  }
  /// As in `the kernel at mine.py:3 (interpreter "blue")`.
  std::string describe(std::string_view noun) const;
  /// Sets `change`, once. `role` says what `other` is, as in "in place of".
  [[gnu::cold]] void note_change(const Tensor& result, std::string_view role,
                                 const Tensor& other) const;
  /// Notes a floating-point result whose dtype is not that of the first argument.
  void compare_dtypes(Args args, const Value& result) const {
    if (args.empty() || !args[0].is_tensor() || !result.is_tensor()) return;
    const Tensor &given = args[0].to_tensor(), &made = result.to_tensor();
    if (made.dtype() != given.dtype() && is_floating(made.dtype()) && is_floating(given.dtype()))
      note_change(made, "for an input of", given);
  }

  State& state;
  const Site site;
  mutable FieldLock lock;  ///< Guards the four below.
  /// How it first changed a dtype or a shape. That is allowed, but may explain a later error.
  mutable std::string change;
  mutable int64_t calls = 0;
  PyObject* function = nullptr;      ///< Null once removed.
  mutable PyObject* base = nullptr;  ///< A kernel's latest, since the next is usually alike.

 protected:
  /// Keeps `state` alive.
  std::shared_ptr<Interpreter> home_;
};

/// The arguments of a vectorcall, owned.
class CallFrame {
 public:
  explicit CallFrame(size_t most) {
    if (most < std::size(few_)) return;
    many_ = std::make_unique<PyObject*[]>(most + 1);
    items_ = many_.get();
  }
  ~CallFrame() {
    while (size_) Py_DECREF(items_[size_--]);
  }

  void add(PyRef value) { items_[++size_] = value.release(); }
  /// Adds an operator's arguments, as a kernel receives them.
  [[gnu::always_inline]] void add_arguments(State& state, const PythonCall* outer,
                                            const Schema& schema, Args args) {
    const auto positional = [&](PyRef value) { add(std::move(value)); };
    const auto keyword = [&](PyRef name, PyRef value) {
      add_keyword(std::move(name), std::move(value));
    };
    unbind(state, outer, schema, args, positional, keyword);
  }
  /// Null, with the exception set, if the function raises or the stack is nearly full.
  PyRef call(const ThreadState& thread, PyObject* function) {
    if (names_ || is_deeply_nested(thread)) return call_slowly(thread, function);
    return vectorcall(function, size_, nullptr);
  }

 private:
  void add_keyword(PyRef name, PyRef value);
  PyRef call_slowly(const ThreadState& thread, PyObject* function);
  PyRef vectorcall(PyObject* function, size_t positional, PyObject* names) {
    const size_t count = positional | PY_VECTORCALL_ARGUMENTS_OFFSET;
    return PyRef::adopt(PyObject_Vectorcall(function, items_ + 1, count, names));
  }

  PyObject* few_[16];
  std::unique_ptr<PyObject*[]> many_;
  /// The first item is spare, for PY_VECTORCALL_ARGUMENTS_OFFSET.
  PyObject** items_ = few_;
  size_t size_ = 0;
  PyRef names_;
};

/// Adds `text` to an exception's notes, unless it is there already or cannot be added.
void add_note(PyObject* exception, std::string_view text);

/// Takes the pending Python exception, and notes on it that `who` raised it. `way_down` tells a
/// handler that keeps reaching itself what to call instead.
PythonError take_error(const std::string& who, std::string_view way_down);

/// The same, and throws it as an override's, unless `blame` clears the override.
[[noreturn]] void throw_from(const std::string& who, std::string_view way_down,
                             const Blame& blame = Blame({}));

}  // namespace pyinterp::python
