#include "python/hooks.h"

#include "runtime/entry.h"

namespace pyinterp::python {
namespace {

// The `base` of one call of a module override.
struct ModuleBase {
  PyObject_HEAD vectorcallfunc vectorcall;
  /// Null once the override has returned.
  std::atomic<const ModuleBody*> body;
  const ThreadState* thread;
  const Module* module;
  size_t inputs;
};

// Lends a ModuleBody to Python for a scope.
class LentBody {
 public:
  LentBody(State& state, const ThreadState& thread, const ModuleBody& body, size_t inputs);
  ~LentBody() { cast<ModuleBase>(object.get()).body = nullptr; }
  const PyRef object;
};

std::string name_module(const Module& module) { return concat("module \"", module.path, '"'); }

// None unless `object` is a tensor or a number, which are all that a graph's slots hold.
Value slot_value(State& state, PyObject* object) {
  if (!is_tensor(state, object)) return plain_number(object);
  const Value borrowed = tensor_value(state, object);
  return Value(borrowed);
}

PyRef run_base(const ModuleBase& self, const CallArguments& arguments) {
  State& state = State::current();
  const PythonCall call(state, arguments.all());
  const ModuleBody* body = self.body;
  PYINTERP_CHECK(body && self.thread == &call.thread(), "the base of ", name_module(*self.module),
                 " can be called only while its override runs, and on the same thread");
  PYINTERP_CHECK_AS(Type, arguments.names.empty() && arguments.positional.size() == self.inputs,
                    "the base of ", name_module(*self.module), " takes its ", self.inputs,
                    " inputs by position, and got ", arguments.positional.size(), " by position");
  std::vector<Value> inputs;
  for (PyObject* object : arguments.positional) {
    inputs.push_back(slot_value(state, object));
    PYINTERP_CHECK_AS(Type, !inputs.back().is_none(), "the base of ", name_module(*self.module),
                      " takes tensors and numbers, not ", describe_object(object));
  }
  std::vector<Value> outputs = (*body)(inputs);
  if (outputs.empty()) return py_none();
  return to_python(state, &call, outputs.size() == 1 ? outputs[0] : Value::tuple(outputs));
}

PyObject* call_base(PyObject* self, PyObject* const* args, size_t nargsf, PyObject* kwnames) {
  return guarded([&] { return run_base(cast<ModuleBase>(self), {args, nargsf, kwnames}); });
}

LentBody::LentBody(State& state, const ThreadState& thread, const ModuleBody& body, size_t inputs)
    : object(allocate(state.objects.module_base_type)) {
  auto& base = cast<ModuleBase>(object.get());
  base.vectorcall = call_base;
  base.body = &body;
  base.thread = &thread;
  base.module = thread.module_scope.module;
  base.inputs = inputs;
}

// One output may be returned bare, and none as None. If `result` does not fit, says how in `why`.
std::vector<Value> bind_outputs(State& state, PyObject* result, size_t count, std::string& why) {
  if (count == 0 && Py_IsNone(result)) return {};
  const bool is_sequence = PyTuple_Check(result) || PyList_Check(result);
  const PyRef items = PyRef::take(is_sequence ? PySequence_Tuple(result) : PyTuple_Pack(1, result));
  std::vector<Value> outputs;
  for (PyObject* item : tuple_items(items.get())) {
    outputs.push_back(slot_value(state, item));
    if (outputs.back().is_none()) {
      why = concat("returned ", describe_object(item), ", which is neither a tensor nor a number");
      return {};
    }
  }
  if (outputs.size() != count) {
    why = concat("returned ", outputs.size(), outputs.size() == 1 ? " value" : " values",
                 ", and the module has ", count, count == 1 ? " output" : " outputs");
  }
  return outputs;
}

// module_override(depth) -> (function, description) or None: of the overrides of the module that
// the caller is in, the one with `depth` newer ones above it. It counts as a call.
PyRef module_override(PyObject*, PyArgs args) {
  const PythonCall call(State::current(), {});
  ThreadState& thread = call.thread();
  const ReadGuard guard(thread);
  if (!thread.module_scope.module) return py_none();
  const auto overrides = module_overrides(thread, *thread.module_scope.module);
  const auto depth = static_cast<size_t>(to_int64(args[0]));
  if (depth >= overrides.size()) return py_none();
  const Registration& found = *overrides[overrides.size() - 1 - depth];
  const auto& callback = static_cast<const PythonModuleOverride&>(*found.module_override);
  const PyRef function = callback.begin_call();
  if (!function) return py_none();
  return py_tuple(function, py_str(concat(name_module(*thread.module_scope.module), ": ",
                                          callback.describe("override"))));
}

// call_as_handler(whether it is one, function, args, kwargs). See HandlerCalls.
PyRef call_as_handler(PyObject*, PyArgs args) {
  PYINTERP_CHECK_AS(Type, PyTuple_Check(args[2]) && PyDict_Check(args[3]),
                    "expected a tuple and a dict");
  const HandlerCalls calls(thread_state(State::current().interpreter.context()), is_true(args[0]));
  return PyRef::take(PyObject_Call(args[1], args[2], args[3]));
}

// raise_from_override(exception, description) raises it again, as an override's.
void raise_from_override(PyObject*, PyArgs args) {
  PYINTERP_CHECK_AS(Type, PyExceptionInstance_Check(args[0]), "expected an exception");
  const std::string who = path_bytes(args[1]);
  PyErr_SetRaisedException(Py_NewRef(args[0]));
  throw_from(who, "call `base`, not the module");
}

}  // namespace

void PythonAfterHook::run(const Operator& op, Args args, Value& result) const {
  ThreadState& thread = calling_thread();
  const Entry entry(*home_);
  const PyRef callable = begin_call();
  if (!callable) return;
  state.check_alive();
  const auto who = [&] { return concat(op.name(), ": ", describe("after hook")); };

  PythonCall* outer = PythonCall::on(thread);
  CallFrame frame(args.size() + 1);
  frame.add(to_python(state, outer, result));
  frame.add_arguments(state, outer, op.schema(), args);
  PyRef returned = frame.call(thread, callable.get());
  if (!returned) throw_from(who(), "use the result that the hook is given");
  if (Py_IsNone(returned.get())) return;
  std::string why;
  const Value before = std::move(result);
  if (!bind_result(state, op.schema(), returned.get(), result, why)) {
    throw_attributed(ErrorKind::Runtime, ErrorOrigin::Override, concat(who(), ' ', why));
  }
  if (before.is_tensor() && result.is_tensor()) {
    const Tensor &old = before.to_tensor(), &made = result.to_tensor();
    if (made.dtype() != old.dtype() || !same_shape(made.shape(), old.shape()))
      note_change(made, "in place of", old);
  }
  if (outer) outer->remember_result(std::move(returned));
}

std::vector<Value> PythonModuleOverride::run(Args inputs, size_t outputs,
                                             const ModuleBody& body) const {
  std::optional<std::vector<Value>> values = try_run(inputs, outputs, body);
  return values ? std::move(*values) : body(inputs);
}

std::optional<std::vector<Value>> PythonModuleOverride::try_run(Args inputs, size_t outputs,
                                                                const ModuleBody& body) const {
  ThreadState& thread = calling_thread();
  const Entry entry(*home_);
  const PyRef callable = begin_call();
  if (!callable) return std::nullopt;
  state.check_alive();
  const Module& module = *thread.module_scope.module;
  const auto who = [&] { return concat(name_module(module), ": ", describe("override")); };

  Blame blame(inputs);
  const ModuleBody watched_body = [&](Args given) {
    try {
      return body(given);
    } catch (const Error& error) {
      blame.note_failure(error, given);
      throw;
    }
  };
  const LentBody lent(state, thread, watched_body, inputs.size());
  CallFrame frame(inputs.size() + 1);
  frame.add(PyRef::share(lent.object.get()));
  for (const Value& input : inputs) frame.add(to_python(state, PythonCall::on(thread), input));
  const PyRef returned = frame.call(thread, callable.get());
  if (!returned) throw_from(who(), "call `base`, not the program", blame);
  if (returned.get() == Py_NotImplemented) return std::nullopt;
  std::string why;
  std::vector<Value> values = bind_outputs(state, returned.get(), outputs, why);
  if (!why.empty()) {
    throw_attributed(ErrorKind::Runtime, ErrorOrigin::Override, concat(who(), ' ', why));
  }
  if (!values.empty()) compare_dtypes(inputs, values[0]);
  return values;
}

void add_hooks(State& state, PyObject* module) {
  state.objects.module_base_type =
      add_type(module, "pyinterp._C.ModuleBase", sizeof(ModuleBase),
               Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_DISALLOW_INSTANTIATION,
               {slot(Py_tp_call, PyVectorcall_Call), slot(Py_tp_dealloc, deallocate<ModuleBase>),
                slot(Py_tp_traverse, traverse_type), slot(Py_tp_members, vectorcall_members)});
  static PyMethodDef functions[] = {def<module_override, 1>("module_override"),
                                    def<call_as_handler, 4>("call_as_handler"),
                                    def<raise_from_override, 2>("raise_from_override"),
                                    {}};
  ok(PyModule_AddFunctions(module, functions));
}

}  // namespace pyinterp::python
