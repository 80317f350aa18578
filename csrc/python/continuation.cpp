// Ways to call a kernel that the table no longer picks: an override's `base`, and get_kernel.
#include <algorithm>

#include "python/handler.h"

namespace pyinterp::python {
namespace {

struct Continuation {
  PyObject_HEAD vectorcallfunc vectorcall;
  PyObject* overload;
  DispatchKeySet keys;
  /// For `base`: run whatever is beneath this now.
  std::shared_ptr<const Handler> above;
  /// For get_kernel: run exactly this, while it is registered.
  std::shared_ptr<const Registration> exact;
  ~Continuation() { Py_XDECREF(overload); }
};

Value call_exact(ThreadState& thread, const Registration& exact, const Operator& op,
                 DispatchKeySet keys, Args args) {
  const ReadGuard guard(thread);
  const auto is_exact = [&](const Table::Candidate& candidate) {
    return candidate.registration.get() == &exact;
  };
  PYINTERP_CHECK(std::ranges::any_of(table_for(thread, op).candidates, is_exact), op.name(),
                 ": the kernel at ", exact.site, " was removed after get_kernel returned it");
  return exact.kernel->call(op, keys, args);
}

// Below the Python key, a C++ kernel would read a wrapper subclass's empty shell. A composite only
// passes it on.
[[gnu::noinline]] void refuse_wrappers(ThreadState& thread, const Continuation& self,
                                       const Operator& op, DispatchKey key, Args args) {
  const ReadGuard guard(thread);
  const Registration* next = self.exact.get();
  if (!next) {
    const auto* below = table_for(thread, op).below(key, rank_on(key, self.above->standing));
    next = below ? below->registration.get() : nullptr;
  }
  const bool reads_data = key < DispatchKey::Python && next && next->origin == Origin::Builtin &&
                          next->key != DispatchKey::CompositeImplicitAutograd;
  if (!reads_data) return;
  for (const Value& arg : args) {
    if (arg.has_items()) refuse_wrappers(thread, self, op, key, arg.items());
    PyObject* instance = arg.is_tensor() ? subclass_instance(arg.to_tensor()) : nullptr;
    PYINTERP_CHECK(!instance || !cast<TensorObject>(instance).is_wrapper, op.name(), ": the ", key,
                   " kernel needs data, and the wrapper subclass ", type_name(instance),
                   " has none of its own; unwrap it, or call the operator");
  }
}

PyRef resume(const Continuation& self, DispatchKeySet keys, const CallArguments& arguments) {
  const OverloadObject& overload = cast<OverloadObject>(self.overload);
  State& state = *overload.state;
  state.check_alive();
  const Operator& op = *overload.op;
  const PythonCall call(state, arguments.all());
  BoundArguments bound;
  bound.bind_or_throw(state, op, arguments, std::true_type());
  if (keys_of(bound.values()).has(DispatchKey::Python)) [[unlikely]] {
    refuse_wrappers(call.thread(), self, op, keys.highest(), bound.values());
  }
  try {
    if (self.above) {
      return to_python(state, &call, call_base(self.above->standing, op, keys, bound.values()));
    }
    return to_python(state, &call,
                     call_exact(call.thread(), *self.exact, op, keys, bound.values()));
  } catch (const Error& error) {
    note_base_failure(error, bound.values());
    throw;
  }
}

PyObject* call(PyObject* self, PyObject* const* args, size_t nargsf, PyObject* kwnames) {
  const auto& continuation = cast<Continuation>(self);
  return guarded([&] { return resume(continuation, continuation.keys, {args, nargsf, kwnames}); });
}

PyRef call_boxed(PyObject* self, CallArguments arguments) {
  const auto& continuation = cast<Continuation>(self);
  const DispatchKey key = continuation.keys.highest();
  const DispatchKeySet keys = take_keys(arguments).below(key) | DispatchKeySet{key};
  return resume(continuation, keys, arguments);
}

PyRef make(State& state, PyRef overload, DispatchKeySet keys, std::shared_ptr<const Handler> above,
           std::shared_ptr<const Registration> exact) {
  PyRef self = allocate(state.objects.continuation_type);
  auto& continuation = cast<Continuation>(self.get());
  continuation.vectorcall = call;
  continuation.overload = overload.release();
  continuation.keys = keys;
  new (&continuation.above) auto(std::move(above));
  new (&continuation.exact) auto(std::move(exact));
  return self;
}

PyRef get_kernel(PyObject*, PyArgs args) {
  State& state = State::current();
  const Operator& op = operator_argument(state, args[0]);
  const DispatchKey asked = key_argument(args[1]);
  const DispatchKeySet stacks = stacks_of(asked);
  PYINTERP_CHECK(!is_alias(asked) || std::has_single_bit(stacks.bits()), op.name(),
                 ": get_kernel needs a runtime key, not ", asked);
  const DispatchKey key = stacks.highest();
  const PythonCall scope(state, {});
  const ReadGuard guard(scope.thread());
  const Table::Candidate* top = table_for(scope.thread(), op).below(key);
  PYINTERP_CHECK(top, op.name(), ": no kernel for ", key);
  return make(state, PyRef::share(args[0]), {key}, nullptr, top->registration);
}

PyRef op_handle(PyObject* self) { return PyRef::share(cast<Continuation>(self).overload); }

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(cast<Continuation>(self).overload);
  return traverse_type(self, visit, arg);
}

}  // namespace

PyRef base_for(const Handler& handler, const Operator& op, DispatchKeySet keys) {
  {
    const std::lock_guard guard(handler.lock);
    const auto* last = reinterpret_cast<Continuation*>(handler.base);
    if (last && last->keys == keys && cast<OverloadObject>(last->overload).op.get() == &op)
      return PyRef::share(handler.base);
  }
  PyRef base = make(handler.state, overload_object(handler.state, op), keys,
                    handler.shared_from_this(), nullptr);
  PyRef stale;
  const std::lock_guard guard(handler.lock);
  if (handler.function) stale = PyRef::adopt(std::exchange(handler.base, Py_NewRef(base.get())));
  return base;
}

void add_continuations(State& state, PyObject* module) {
  static PyMethodDef methods[] = {
      def_vectorcall<call_boxed>("call_boxed",
                                 "Call the kernel with a key set and the operator's arguments."),
      {}};
  static PyGetSetDef properties[] = {property<op_handle>("op_handle"), {}};
  state.objects.continuation_type =
      add_type(module, "pyinterp._C.Kernel", sizeof(Continuation),
               Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_DISALLOW_INSTANTIATION,
               {slot(Py_tp_call, PyVectorcall_Call), slot(Py_tp_dealloc, deallocate<Continuation>),
                slot(Py_tp_traverse, traverse), slot(Py_tp_members, vectorcall_members),
                slot(Py_tp_methods, methods), slot(Py_tp_getset, properties)});
  static PyMethodDef functions[] = {def<get_kernel, 2>("get_kernel"), {}};
  ok(PyModule_AddFunctions(module, functions));
}

}  // namespace pyinterp::python
