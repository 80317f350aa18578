// Calls from the main interpreter into another. packing.cpp converts what they carry.
#include "python/crossing.h"

#include "python/handler.h"
#include "runtime/call.h"
#include "runtime/cpython.h"
#include "runtime/proxy_thread.h"
#include "runtime/python_request.h"
#include "runtime/stopper.h"
#include "runtime/tracemalloc.h"

namespace pyinterp::python {
namespace {

// Runs a step of a crossing, and names both interpreters on whatever it raises.
template <class Step>
auto crossing(Interpreter& from, Interpreter& to, Step step) {
  try {
    return step();
  } catch (const PythonError& error) {
    add_note(error.exception(),
             concat("this object could not cross from ", from.context(), " to ", to.context()));
    throw;
  }
}

/// A call as plain data, which any thread can make.
struct Call {
  Interpreter& caller;
  Interpreter& callee;
  Value target;  ///< "module:function", or a pickled callable.
  Value positional;
  Value keywords;  ///< None if there are none.

  Value run(Stopper* stopper = nullptr) const {
    return call_inside(callee, [&] {
      std::optional<Stopper::Scope> stoppable;
      if (stopper) stoppable.emplace(*stopper, callee);
      State& there = State::current();
      const PyRef function = find_function(there);
      const PyRef args = receive(there, positional);
      const PyRef kwargs = keywords.is_none() ? PyRef() : receive(there, keywords);
      const PyRef result = PyRef::take(PyObject_Call(function.get(), args.get(), kwargs.get()));
      return crossing(callee, caller, [&] { return there.pack_for_python(result.get()); });
    });
  }

  PyRef receive(State& there, const Value& value) const {
    return crossing(caller, callee, [&] { return there.unpack(value); });
  }

  PyRef find_function(State& there) const {
    PyRef received = receive(there, target);
    if (target.tag() != Value::Tag::String) return received;
    const auto resolve = [&] { return there.helper(Helper::Resolve)(received.get()); };
    // An operator crosses as its name, so one that is missing there has failed to cross.
    const bool is_operator = target.to_string().starts_with("pyinterp:ops.");
    return is_operator ? crossing(caller, callee, resolve) : resolve();
  }
};

// The main thread's way to make a call. If a signal handler raises, the call is interrupted.
Value run_on_proxy(Call call) {
  struct ProxiedCall {
    std::shared_ptr<Interpreter> callee;
    std::shared_ptr<Stopper> stopper;
    Call call;
    Value result;
  };
  const auto stopper = std::make_shared<Stopper>();
  Interpreter& callee = call.callee;
  const auto job = std::make_shared<ProxiedCall>(
      ProxiedCall{callee.shared_from_this(), stopper, std::move(call), Value()});
  try {
    ProxyThread::run_for(callee, [job] { job->result = job->call.run(job->stopper.get()); });
  } catch (const PythonError&) {
    // Only a signal handler's exception is one of these. The call's own is a RemoteError.
    stopper->stop();
    throw;
  }
  return std::move(job->result);
}

template <class T>
T& in_capsule(PyObject* capsule, const char* name) {
  void* pointer = PyCapsule_GetPointer(capsule, name);
  if (!pointer) throw_python_error();
  return *static_cast<T*>(pointer);
}

// call_in(interpreter, target, args, kwargs, request or None)
PyRef call_in(PyObject*, PyArgs args) {
  State& here = State::current();
  Interpreter& caller = here.interpreter;
  Interpreter& callee = in_capsule<Interpreter>(args[0], kInterpreterCapsule);
  PyObject* const target = args[1];
  PyObject* const positional = args[2];
  PyObject* const keywords = args[3];
  PYINTERP_CHECK_AS(Type, PyTuple_CheckExact(positional) && PyDict_CheckExact(keywords),
                    "expected a tuple and a dict");
  caller.run_releases();
  stop_tracemalloc();

  const auto send = [&](PyObject* object) {
    return crossing(caller, callee, [&] { return here.pack_for_python(object); });
  };
  Call call{.caller = caller,
            .callee = callee,
            .target = send(target),
            .positional = send(positional),
            .keywords = PyDict_GET_SIZE(keywords) ? send(keywords) : Value()};
  // A closed interpreter refuses the call at once, so that needs no proxy thread.
  const bool needs_proxy = cpython::hears_signals() && callee.is_open();
  const Value result = [&] {
    if (Py_IsNone(args[4])) return needs_proxy ? run_on_proxy(std::move(call)) : call.run();
    const ActingFor acting(in_capsule<PythonRequest>(args[4], kRequestCapsule));
    return call.run();
  }();
  return crossing(callee, caller, [&] { return here.unpack(result); });
}

}  // namespace

PyRef wrap_shared_object(State& state, Object& object) {
  const PyRef found = state.helper(Helper::Resolve)(py_str(object.python_class()).get());
  auto* type = &cast<PyTypeObject>(found.get());
  PYINTERP_CHECK_AS(Type,
                    PyType_Check(found.get()) && PyType_IsSubtype(type, state.objects.object_type),
                    object.python_class(), " is not a subclass of pyinterp._C.Object");
  PyRef self = allocate(type);
  new (&cast<SharedObject>(self.get()).object) Ref<Object>(Ref<Object>::share(&object));
  return self;
}

void add_crossing(State& state, PyObject* module) {
  state.objects.object_type = add_type(
      module, "pyinterp._C.Object", sizeof(SharedObject),
      Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
      {slot(Py_tp_dealloc, deallocate<SharedObject>), slot(Py_tp_traverse, traverse_type)});
  static PyMethodDef functions[] = {def<call_in, 5>("call_in"), {}};
  ok(PyModule_AddFunctions(module, functions));
}

}  // namespace pyinterp::python
