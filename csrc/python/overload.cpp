#include "python/overload.h"

#include <algorithm>

namespace pyinterp::python {
namespace {

PyObject* call_overload(PyObject* self, PyObject* const* args, size_t nargsf, PyObject* kwnames) {
  return guarded([&] {
    const OverloadObject& overload = cast<OverloadObject>(self);
    State& state = *overload.state;
    state.check_alive();
    const Operator& op = *overload.op;
    const CallArguments arguments(args, nargsf, kwnames);
    const PythonCall call(state, arguments.all());
    check_visible(call.thread(), op);
    BoundArguments bound;
    bound.bind_or_throw(state, op, arguments,
                        [&] { return overload.takes_wrapped_numbers(arguments); });
    return call_bound(state, call, op, bound.values());
  });
}

PyRef redispatch(PyObject* self, CallArguments arguments) {
  State& state = State::current();
  const Operator& op = *cast<OverloadObject>(self).op;
  const DispatchKeySet keys = take_keys(arguments);
  const PythonCall call(state, arguments.all());
  BoundArguments bound;
  bound.bind_or_throw(state, op, arguments, std::true_type());
  return to_python(state, &call, op.redispatch(keys, bound.values()));
}

const Operator& op_of(PyObject* self) { return *cast<OverloadObject>(self).op; }
PyRef name(PyObject* self, PyArgs) { return py_str(op_of(self).name()); }
PyRef schema_text(PyObject* self) { return py_str(concat(op_of(self).schema())); }

PyRef short_name(PyObject* self) {
  const Schema& schema = op_of(self).schema();
  return py_str(concat(schema.name.substr(schema.name.find("::") + 2), '.',
                       schema.overload.empty() ? "default" : schema.overload));
}

}  // namespace

PyMemberDef vectorcall_members[] = {
    {"__vectorcalloffset__", Py_T_PYSSIZET, sizeof(PyObject), Py_READONLY, nullptr}, {}};

bool OverloadObject::takes_wrapped_numbers(const CallArguments& call) const {
  if (prefers_wrapped_numbers) return true;
  return op->name().starts_with("aten::") && std::ranges::any_of(call.all(), [&](PyObject* object) {
           return is_tensor(*state, object);
         });
}

PyRef overload_object(State& state, const Operator& op) {
  const PyRef key = py_int(static_cast<int64_t>(op.entry().index));
  PyObject* found;
  ok(PyDict_GetItemRef(state.objects.overloads, key.get(), &found));
  PyRef known = PyRef::adopt(found);
  if (known && &op_of(found) == &op) return known;

  PyRef object = allocate(state.objects.overload_type);
  auto& overload = cast<OverloadObject>(object.get());
  overload.vectorcall = call_overload;
  overload.state = &state;
  new (&overload.op) auto(op.shared_from_this());
  overload.prefers_wrapped_numbers = prefers_wrapped_numbers(op);
  if (known) {
    // A call that began before the name was defined again must not displace the new object.
    if (op.defined()) ok(PyDict_SetItem(state.objects.overloads, key.get(), object.get()));
    return object;
  }
  ok(PyDict_SetDefaultRef(state.objects.overloads, key.get(), object.get(), &found));
  // Without a GIL, another thread may have stored an object first.
  PyRef winner = PyRef::adopt(found);
  return &op_of(found) == &op ? std::move(winner) : std::move(object);
}

const Operator& operator_argument(State& state, PyObject* object) {
  PYINTERP_CHECK_AS(Type, Py_IS_TYPE(object, state.objects.overload_type),
                    "expected an OpOverload, got ", type_name(object));
  return op_of(object);
}

DispatchKeySet keys_argument(PyObject* keyset) {
  PYINTERP_CHECK_AS(Type, PyIndex_Check(keyset), "expected a DispatchKeySet, got ",
                    type_name(keyset));
  return DispatchKeySet::from_bits(static_cast<uint32_t>(to_int64(keyset)));
}

DispatchKey key_argument(PyObject* name) {
  const std::optional<DispatchKey> key = parse_dispatch_key(utf8(name));
  PYINTERP_CHECK(key, "unknown dispatch key \"", utf8(name), '"');
  return *key;
}

DispatchKeySet take_keys(CallArguments& call) {
  PYINTERP_CHECK_AS(Type,
                    !call.positional.empty() && !is_tensor(State::current(), call.positional[0]),
                    "the first argument must be a DispatchKeySet");
  PyObject* keys = call.positional[0];
  call.positional = call.positional.subspan(1);
  return keys_argument(keys);
}

void add_overloads(State& state, PyObject* module) {
  static PyMethodDef methods[] = {
      def<name, 0>("name", "The qualified name, such as aten::add.Tensor."),
      def_vectorcall<redispatch>("redispatch", "Run the kernel of the highest key in a key set."),
      {}};
  static PyGetSetDef properties[] = {
      property<short_name>("__name__"), property<schema_text>("_schema_text"), {}};
  state.objects.overloads = PyRef::take(PyDict_New()).release();
  state.objects.overload_type = add_type(
      module, "pyinterp.OpOverload", sizeof(OverloadObject),
      Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_MANAGED_WEAKREF,
      {slot(Py_tp_doc, "One overload of an operator, such as ops.aten.add.Tensor."),
       slot(Py_tp_call, PyVectorcall_Call), slot(Py_tp_dealloc, deallocate<OverloadObject>),
       slot(Py_tp_traverse, traverse_type), slot(Py_tp_members, vectorcall_members),
       slot(Py_tp_methods, methods), slot(Py_tp_getset, properties)});
}

}  // namespace pyinterp::python
