#include "python/packet.h"

namespace pyinterp::python {
namespace {

// Where the sizes of `x.view(2, 3)` or `zeros(2, 3)` begin, if the schema has that form.
std::optional<size_t> sizes_position(const Schema& schema) {
  const std::vector<Argument>& formals = schema.arguments;
  const bool is_method = !formals.empty() && formals[0].type.kind == Type::Kind::Tensor;
  const size_t at = is_method ? 1 : 0;
  if (at >= formals.size() || !Box<IntSpan>::matches(formals[at].type)) return std::nullopt;
  const bool is_last_positional = at + 1 == formals.size() || formals[at + 1].kwarg_only;
  return is_last_positional ? std::optional(at) : std::nullopt;
}

// Binds a call whose sizes are separate arguments, as if they were one tuple.
bool bind_spread(State& state, BoundArguments& bound, const Schema& schema,
                 const CallArguments& call, Leniency leniency) {
  const std::optional<size_t> at = sizes_position(schema);
  if (!at || call.positional.size() <= *at) return false;
  const PyRef sizes = tuple_of(call.positional.subspan(*at), PyRef::share);
  std::array<PyObject*, 16> gathered{call.positional[0]};
  if (call.names.size() + 2 > gathered.size()) return false;
  gathered[*at] = sizes.get();
  std::ranges::copy(call.all().subspan(call.positional.size()), gathered.begin() + *at + 1);
  CallArguments regrouped = call;
  regrouped.positional = {gathered.data(), *at + 1};
  return bound.bind(state, schema, regrouped, leniency);
}

PyObject* call_packet(PyObject* self, PyObject* const* args, size_t nargsf, PyObject* kwnames) {
  return guarded([&] {
    const CallArguments arguments(args, nargsf, kwnames);
    PyRef result = cast<PacketObject>(self).try_call(arguments, false);
    if (!result) cast<PacketObject>(self).throw_misfit(arguments);
    return result;
  });
}

PyRef overloads(PyObject* self) {
  auto& packet = cast<PacketObject>(self);
  packet.state->check_alive();
  return packet.current_overloads(thread_state(packet.state->interpreter.context()));
}

PyObject* get_attribute(PyObject* self, PyObject* name) {
  return guarded([&] {
    const PyRef all = overloads(self);
    const std::string_view wanted = utf8(name);
    for (PyObject* overload : tuple_items(all.get())) {
      const std::string& own = cast<OverloadObject>(overload).op->schema().overload;
      if (own.empty() ? wanted == "default" : wanted == own) return PyRef::share(overload);
    }
    PyObject* other = PyObject_GenericGetAttr(self, name);
    if (!other && PyErr_ExceptionMatches(PyExc_AttributeError)) {
      PyErr_Format(PyExc_AttributeError, "%U has no overload named '%U'",
                   cast<PacketObject>(self).name, name);
    }
    return PyRef::take(other);
  });
}

PyRef qualified_name(PyObject* self) { return PyRef::share(cast<PacketObject>(self).name); }

PyRef short_name(PyObject* self) {
  const std::string_view name = utf8(cast<PacketObject>(self).name);
  return py_str(name.substr(name.find("::") + 2));
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(cast<PacketObject>(self).overloads);
  return traverse_type(self, visit, arg);
}

void deallocate_packet(PyObject* self) {
  const PyRef name = PyRef::adopt(cast<PacketObject>(self).name);
  const PyRef all = PyRef::adopt(cast<PacketObject>(self).overloads);
  deallocate<PacketObject>(self);
}

}  // namespace

PyRef PacketObject::current_overloads(ThreadState& thread) {
  const std::pair now{base_context().definitions_stamp.load(),
                      thread.context->definitions_stamp.load()};
  {
    const std::lock_guard guard(lock);
    if (overloads && stamps == now) [[likely]]
      return PyRef::share(overloads);
  }
  const CallingScope scope(thread);
  PyRef fresh = tuple_of(find_overloads(utf8(name)),
                         [&](const auto& op) { return overload_object(*state, *op); });
  PyRef stale;
  const std::lock_guard guard(lock);
  stale = PyRef::adopt(std::exchange(overloads, Py_NewRef(fresh.get())));
  stamps = now;
  return fresh;
}

PyRef PacketObject::try_call(const CallArguments& arguments, bool spread_sizes) {
  state->check_alive();
  const PythonCall call(*state, arguments.all());
  const PyRef all = current_overloads(call.thread());
  BoundArguments bound;
  // An exact fit to any overload wins over a coerced fit to an earlier one.
  for (const bool coerce : {false, true}) {
    for (PyObject* item : tuple_items(all.get())) {
      const OverloadObject& overload = cast<OverloadObject>(item);
      const Schema& schema = overload.op->schema();
      const bool takes_numbers =
          coerce ? overload.takes_wrapped_numbers(arguments) : overload.prefers_wrapped_numbers;
      const Leniency leniency{.numbers_as_tensors = takes_numbers, .coerce = coerce};
      try {
        bool fits = bound.bind(*state, schema, arguments, leniency);
        if (!fits && spread_sizes) fits = bind_spread(*state, bound, schema, arguments, leniency);
        if (!fits) continue;
      } catch (Error& error) {
        error.attribute_to(schema.name);
        throw;
      }
      check_visible(call.thread(), *overload.op);
      return call_bound(*state, call, *overload.op, bound.values());
    }
  }
  return {};
}

void PacketObject::throw_misfit(const CallArguments& arguments) {
  const PythonCall call(*state, arguments.all());
  const PyRef all = current_overloads(call.thread());
  const PyArgs candidates = tuple_items(all.get());
  if (candidates.empty()) throw_undefined(*call.thread().context, utf8(name));
  std::string message =
      concat(utf8(name), candidates.size() > 1 ? ": the arguments fit no overload:" : ":");
  for (PyObject* item : candidates) {
    const OverloadObject& overload = cast<OverloadObject>(item);
    std::string why;
    BoundArguments().bind(*state, overload.op->schema(), arguments,
                          {overload.takes_wrapped_numbers(arguments), true}, &why);
    message += candidates.size() > 1 ? concat("\n  ", overload.op->schema(), ": ", why)
                                     : concat(' ', why, "; the schema is ", overload.op->schema());
  }
  throw_error(ErrorKind::Argument, message);
}

PyRef find_packet(State& state, PyObject* name) {
  PyObject* found;
  ok(PyDict_GetItemRef(state.objects.packets, name, &found));
  PyRef packet = found ? PyRef::adopt(found) : allocate(state.objects.packet_type);
  if (!found) {
    auto& fresh = cast<PacketObject>(packet.get());
    fresh.vectorcall = call_packet;
    fresh.state = &state;
    fresh.name = Py_NewRef(name);
  }
  if (PyTuple_GET_SIZE(overloads(packet.get()).get()) == 0) return {};
  ok(PyDict_SetDefaultRef(state.objects.packets, name, packet.get(), &found));
  return PyRef::adopt(found);
}

void add_packets(State& state, PyObject* module) {
  static PyGetSetDef properties[] = {property<overloads>("_overloads"),
                                     property<qualified_name>("_qualified_op_name"),
                                     property<short_name>("__name__"),
                                     {}};
  state.objects.packets = PyRef::take(PyDict_New()).release();
  state.objects.packet_type = add_type(
      module, "pyinterp.OpOverloadPacket", sizeof(PacketObject),
      Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_MANAGED_WEAKREF,
      {slot(Py_tp_doc,
            "All overloads of an operator. A call takes the first that its arguments fit."),
       slot(Py_tp_call, PyVectorcall_Call), slot(Py_tp_dealloc, deallocate_packet),
       slot(Py_tp_traverse, traverse), slot(Py_tp_getattro, get_attribute),
       slot(Py_tp_members, vectorcall_members), slot(Py_tp_getset, properties)});
  add_namespaces(state, module);
}

}  // namespace pyinterp::python
