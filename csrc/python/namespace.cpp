// The two quick ways to a packet: as an attribute of `ops.aten`, and as a function or method.
#include "python/packet.h"

namespace pyinterp::python {
namespace {

// `ops.aten` and the like.
struct NamespaceObject {
  PyObject_HEAD PyObject* name;
  /// A dict of the packets that have been found so far.
  PyObject* packets;
  ~NamespaceObject() {
    Py_XDECREF(name);
    Py_XDECREF(packets);
  }
};

// `pyinterp.add`, `Tensor.add` and the like.
struct FunctionObject {
  PyObject_HEAD vectorcallfunc vectorcall;
  PyObject* packet;
  /// None, or what to call with the packet and the arguments when they fit no overload.
  PyObject* fallback;
  ~FunctionObject() {
    Py_XDECREF(packet);
    Py_XDECREF(fallback);
  }
};

int traverse_namespace(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(cast<NamespaceObject>(self).packets);
  return traverse_type(self, visit, arg);
}

int traverse_function(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(cast<FunctionObject>(self).packet);
  Py_VISIT(cast<FunctionObject>(self).fallback);
  return traverse_type(self, visit, arg);
}

PyRef namespace_name(PyObject* self) { return PyRef::share(cast<NamespaceObject>(self).name); }

PyObject* new_namespace(PyTypeObject* type, PyObject* args, PyObject* kwargs) {
  return guarded([&] {
    PyObject* name;
    parse_args(args, kwargs, "U", {"name", nullptr}, &name);
    PyRef self = allocate(type);
    cast<NamespaceObject>(self.get()).name = Py_NewRef(name);
    cast<NamespaceObject>(self.get()).packets = PyRef::take(PyDict_New()).release();
    return self;
  });
}

PyObject* get_packet(PyObject* self, PyObject* name) {
  return guarded([&] {
    const auto& space = cast<NamespaceObject>(self);
    PyObject* found;
    if (ok(PyDict_GetItemRef(space.packets, name, &found))) {
      PyRef known = PyRef::adopt(found);
      auto& packet = cast<PacketObject>(found);
      packet.state->check_alive();
      const PyRef overloads =
          packet.current_overloads(thread_state(packet.state->interpreter.context()));
      if (PyTuple_GET_SIZE(overloads.get())) return known;
    }
    const PyRef qualified = PyRef::take(PyUnicode_FromFormat("%U::%U", space.name, name));
    PyRef packet = find_packet(State::current(), qualified.get());
    if (!packet) {
      PyObject* other = PyObject_GenericGetAttr(self, name);
      if (!other && PyErr_ExceptionMatches(PyExc_AttributeError)) {
        Context& seen = *thread_state(Interpreter::current().context()).context;
        const std::string why = explain_undefined(seen, utf8(qualified.get()));
        PyErr_SetString(PyExc_AttributeError, why.c_str());
      }
      return PyRef::take(other);
    }
    ok(PyDict_SetItem(space.packets, name, packet.get()));
    return packet;
  });
}

PyObject* call_function(PyObject* self, PyObject* const* args, size_t nargsf, PyObject* kwnames) {
  return guarded([&] {
    const auto& function = cast<FunctionObject>(self);
    auto& packet = cast<PacketObject>(function.packet);
    const CallArguments arguments(args, nargsf, kwnames);
    if (PyRef result = packet.try_call(arguments, true)) return result;
    if (Py_IsNone(function.fallback)) packet.throw_misfit(arguments);
    const PyRef fallback = PyRef::take(PyMethod_New(function.fallback, function.packet));
    return PyRef::take(PyObject_Vectorcall(fallback.get(), args, nargsf, kwnames));
  });
}

PyObject* new_function(PyTypeObject* type, PyObject* args, PyObject* kwargs) {
  return guarded([&] {
    PyObject *packet, *fallback = Py_None;
    parse_args(args, kwargs, "O!|O", {"packet", "fallback", nullptr},
               State::current().objects.packet_type, &packet, &fallback);
    PyRef self = allocate(type);
    auto& function = cast<FunctionObject>(self.get());
    function.vectorcall = call_function;
    function.packet = Py_NewRef(packet);
    function.fallback = Py_NewRef(fallback);
    return self;
  });
}

PyObject* bind_function(PyObject* self, PyObject* instance, PyObject*) {
  return instance && !Py_IsNone(instance) ? PyMethod_New(self, instance) : Py_NewRef(self);
}

PyRef function_packet(PyObject* self) { return PyRef::share(cast<FunctionObject>(self).packet); }
PyRef function_name(PyObject* self) { return function_packet(self).attr("__name__"); }

}  // namespace

void add_namespaces(State&, PyObject* module) {
  static PyGetSetDef namespace_properties[] = {property<namespace_name>("_name"), {}};
  Py_DECREF(
      add_type(module, "pyinterp._C.Namespace", sizeof(NamespaceObject), 0,
               {slot(Py_tp_new, new_namespace), slot(Py_tp_dealloc, deallocate<NamespaceObject>),
                slot(Py_tp_traverse, traverse_namespace), slot(Py_tp_getattro, get_packet),
                slot(Py_tp_getset, namespace_properties)}));
  static PyGetSetDef function_properties[] = {
      property<function_packet>("_packet"), property<function_name>("__name__"), {}};
  Py_DECREF(
      add_type(module, "pyinterp._C.function", sizeof(FunctionObject),
               Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR,
               {slot(Py_tp_new, new_function), slot(Py_tp_dealloc, deallocate<FunctionObject>),
                slot(Py_tp_traverse, traverse_function), slot(Py_tp_call, PyVectorcall_Call),
                slot(Py_tp_descr_get, bind_function), slot(Py_tp_members, vectorcall_members),
                slot(Py_tp_getset, function_properties)}));
}

}  // namespace pyinterp::python
