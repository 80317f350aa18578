// The two quick ways to a packet: as an attribute of `ops.aten`, and as a function or method.
#include "python/packet.h"

namespace pyinterp::python {
namespace {

// Both types hold two objects.
struct Holder {
  PyObject_HEAD vectorcallfunc vectorcall;
  PyObject* first;
  PyObject* second;
  ~Holder() {
    Py_XDECREF(first);
    Py_XDECREF(second);
  }
};

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(cast<Holder>(self).first);
  Py_VISIT(cast<Holder>(self).second);
  return traverse_type(self, visit, arg);
}

PyRef hold(PyTypeObject* type, PyObject* first, PyObject* second) {
  PyRef self = allocate(type);
  cast<Holder>(self.get()).first = Py_NewRef(first);
  cast<Holder>(self.get()).second = Py_NewRef(second);
  return self;
}

PyRef first(PyObject* self) { return PyRef::share(cast<Holder>(self).first); }

// A namespace holds its name, and a dict of the packets found so far.
PyObject* new_namespace(PyTypeObject* type, PyObject* args, PyObject* kwargs) {
  return guarded([&] {
    PyObject* name;
    parse_args(args, kwargs, "U", {"name", nullptr}, &name);
    return hold(type, name, PyRef::take(PyDict_New()).get());
  });
}

PyObject* get_packet(PyObject* self, PyObject* name) {
  return guarded([&] {
    const Holder& space = cast<Holder>(self);
    PyObject* found;
    if (ok(PyDict_GetItemRef(space.second, name, &found))) {
      PyRef known = PyRef::adopt(found);
      auto& packet = cast<PacketObject>(found);
      packet.state->check_alive();
      const PyRef overloads =
          packet.current_overloads(thread_state(packet.state->interpreter.context()));
      if (PyTuple_GET_SIZE(overloads.get())) return known;
    }
    const PyRef qualified = PyRef::take(PyUnicode_FromFormat("%U::%U", space.first, name));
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
    ok(PyDict_SetItem(space.second, name, packet.get()));
    return packet;
  });
}

// A function holds a packet, and what to call with it when no overload fits.
PyObject* call_function(PyObject* self, PyObject* const* args, size_t nargsf, PyObject* kwnames) {
  return guarded([&] {
    const Holder& function = cast<Holder>(self);
    auto& packet = cast<PacketObject>(function.first);
    const CallArguments arguments(args, nargsf, kwnames);
    if (PyRef result = packet.try_call(arguments, true)) return result;
    if (Py_IsNone(function.second)) packet.throw_misfit(arguments);
    const PyRef fallback = PyRef::take(PyMethod_New(function.second, function.first));
    return PyRef::take(PyObject_Vectorcall(fallback.get(), args, nargsf, kwnames));
  });
}

PyObject* new_function(PyTypeObject* type, PyObject* args, PyObject* kwargs) {
  return guarded([&] {
    PyObject *packet, *fallback = Py_None;
    parse_args(args, kwargs, "O!|O", {"packet", "fallback", nullptr},
               State::current().objects.packet_type, &packet, &fallback);
    PyRef self = hold(type, packet, fallback);
    cast<Holder>(self.get()).vectorcall = call_function;
    return self;
  });
}

PyObject* bind_function(PyObject* self, PyObject* instance, PyObject*) {
  return instance && !Py_IsNone(instance) ? PyMethod_New(self, instance) : Py_NewRef(self);
}

PyRef function_name(PyObject* self) { return first(self).attr("__name__"); }

}  // namespace

void add_namespaces(State&, PyObject* module) {
  static PyGetSetDef namespace_properties[] = {property<first>("_name"), {}};
  Py_DECREF(add_type(module, "pyinterp._C.Namespace", sizeof(Holder), 0,
                     {slot(Py_tp_new, new_namespace), slot(Py_tp_dealloc, deallocate<Holder>),
                      slot(Py_tp_traverse, traverse), slot(Py_tp_getattro, get_packet),
                      slot(Py_tp_getset, namespace_properties)}));
  static PyGetSetDef function_properties[] = {
      property<first>("_packet"), property<function_name>("__name__"), {}};
  Py_DECREF(add_type(module, "pyinterp._C.function", sizeof(Holder),
                     Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR,
                     {slot(Py_tp_new, new_function), slot(Py_tp_dealloc, deallocate<Holder>),
                      slot(Py_tp_traverse, traverse), slot(Py_tp_call, PyVectorcall_Call),
                      slot(Py_tp_descr_get, bind_function), slot(Py_tp_members, vectorcall_members),
                      slot(Py_tp_getset, function_properties)}));
}

}  // namespace pyinterp::python
