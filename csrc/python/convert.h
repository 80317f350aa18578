// Between Python objects and the Values of an operator's schema.
#pragma once

#include "dispatch/dispatcher.h"
#include "python/tensor.h"

namespace pyinterp::python {

/// How far to go to make an object fit a type. A packet tries all its overloads with the first
/// before any with the others, so that `x.max(1)` takes the 1 as a dimension.
struct Leniency {
  bool numbers_as_tensors = false;
  /// NumPy scalars and 0-d tensors as numbers, bools as ints, and ints as bools.
  bool coerce = false;
  /// Other libraries' arrays as tensors over the same memory.
  bool foreign_arrays = false;
};

/// None unless `object` is a bool, an int or a float.
Value plain_number(PyObject* object);

/// Returns false if the object does not fit. The value may borrow from the object.
bool from_python(State& state, PyObject* object, const Type& type, Leniency leniency, Value& out);

/// One call from Python into the dispatcher. It makes this interpreter the calling one, and lets
/// tensors go back to Python as the objects that they came from.
class PythonCall {
 public:
  PythonCall(State& state, PyArgs arguments)
      : scope_(state.interpreter.context()), arguments_(arguments) {
    check_room_for_kernel(scope_.thread);
    outer_ = std::exchange(scope_.thread.python_call, this);
    state.interpreter.run_releases();
  }
  ~PythonCall() { scope_.thread.python_call = outer_; }

  ThreadState& thread() const { return scope_.thread; }
  static PythonCall* on(ThreadState& thread) {
    return static_cast<PythonCall*>(thread.python_call);
  }

  /// The argument, or the latest result of a handler, that holds `tensor`; else null.
  PyObject* object_of(State& state, const Tensor& tensor) const {
    const auto holds = [&](PyObject* object) {
      return is_tensor(state, object) && tensor_in(object).is_same(tensor);
    };
    if (result_ && holds(result_.get())) return result_.get();
    for (PyObject* argument : arguments_) {
      if (holds(argument)) return argument;
    }
    return nullptr;
  }
  /// The items of the argument or result that `items` came from, if they hold a tensor; else null.
  PyRef sequence_of(State& state, Args items) const;
  void remember_result(PyRef result) { result_ = std::move(result); }

 private:
  CallingScope scope_;
  PyArgs arguments_;
  void* outer_;
  PyRef result_;
};

PyRef other_to_python(State& state, const PythonCall* call, const Value& value);

/// `call` may be null. A plain tensor is moved out of an rvalue, which saves two atomic operations.
template <class V>
PyRef to_python(State& state, const PythonCall* call, V&& value) {
  if (!value.is_tensor() || value.to_tensor().subclass() || value.to_tensor().is_wrapped_number()) {
    return other_to_python(state, call, value);
  }
  PyObject* known = call ? call->object_of(state, value.to_tensor()) : nullptr;
  return known ? PyRef::share(known) : new_tensor_object(state, std::forward<V>(value).to_tensor());
}

}  // namespace pyinterp::python
