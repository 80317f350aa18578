// pyinterp.OpOverload: a handle to one definition of an operator.
#pragma once

#include "dispatch/dispatcher.h"
#include "python/binding.h"

namespace pyinterp::python {

struct OverloadObject {
  PyObject_HEAD vectorcallfunc vectorcall;
  State* state;
  std::shared_ptr<const Operator> op;
  bool prefers_wrapped_numbers;

  /// Other aten operators take a number for a tensor too, but only beside a real tensor.
  bool takes_wrapped_numbers(const CallArguments& call) const;
};

/// This interpreter's one object for `op`.
PyRef overload_object(State& state, const Operator& op);
/// Throws a TypeError unless `object` is an OpOverload.
const Operator& operator_argument(State& state, PyObject* object);

DispatchKeySet keys_argument(PyObject* keyset);
DispatchKey key_argument(PyObject* name);

/// Dispatches an operator that the caller can see, and converts the result.
[[gnu::always_inline]] inline PyRef call_bound(State& state, const PythonCall& call,
                                               const Operator& op, Args args) {
  const ReadGuard guard(call.thread());
  return to_python(state, &call, dispatch(call.thread(), op, args));
}

/// The tp_members of a type whose instances begin with a vectorcallfunc.
extern PyMemberDef vectorcall_members[];

/// A method-table row for a method that takes vectorcall's arguments.
template <PyRef (*method)(PyObject* self, CallArguments call)>
PyMethodDef def_vectorcall(const char* name, const char* doc) {
  const PyCFunctionFastWithKeywords call = [](PyObject* self, PyObject* const* args,
                                              Py_ssize_t count, PyObject* names) {
    return guarded([&] { return method(self, CallArguments(args, count, names)); });
  };
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call)),
          METH_FASTCALL | METH_KEYWORDS, doc};
}

/// Takes the key set off the front of the arguments of `redispatch` or `call_boxed`.
DispatchKeySet take_keys(CallArguments& call);

}  // namespace pyinterp::python
