// The Python key: modes, tensor subclasses, and the thread's included and excluded keys.
#include "python/modes.h"

#include <algorithm>

#include "python/callback.h"
#include "python/scopes.h"
#include "runtime/entry.h"

namespace pyinterp::python {
namespace {

constexpr DispatchKeySet kPython{DispatchKey::Python};
constexpr DispatchKeySet kAll = DispatchKeySet::from_bits(~0u);
constexpr DispatchKeySet kAbovePython = kAll - kAll.below(DispatchKey::Python) - kPython;

// A list, kept in the thread state's dict so that it ends with the thread or the interpreter.
PyRef mode_stack(State& state) {
  PyObject* dict = PyThreadState_GetDict();
  PyObject* stack;
  if (ok(PyDict_GetItemRef(dict, state.objects.modes_key, &stack))) return PyRef::adopt(stack);
  PyRef fresh = PyRef::take(PyList_New(0));
  ok(PyDict_SetItem(dict, state.objects.modes_key, fresh.get()));
  return fresh;
}

void push(ThreadState& thread, PyObject* stack, PyObject* mode) {
  ok(PyList_Append(stack, mode));
  thread.keys.included = thread.keys.included | kPython;
}

// Null if the stack is empty.
PyRef pop(ThreadState& thread, PyObject* stack) {
  const Py_ssize_t size = PyList_GET_SIZE(stack);
  if (size == 0) return {};
  PyRef mode = PyRef::share(PyList_GET_ITEM(stack, size - 1));
  ok(PyList_SetSlice(stack, size - 1, size, nullptr));
  if (size == 1) thread.keys.included = thread.keys.included - kPython;
  return mode;
}

// Adds the types of the subclass instances among `args`, each once.
void collect_types(Args args, PyRef& types) {
  for (const Value& arg : args) {
    if (arg.has_items()) collect_types(arg.items(), types);
    PyObject* instance = arg.is_tensor() ? subclass_instance(arg.to_tensor()) : nullptr;
    if (!instance || ok(PySequence_Contains(types.get(), as_object(Py_TYPE(instance))))) continue;
    types = PyRef::take(
        PySequence_Concat(types.get(), PyRef::take(PyTuple_Pack(1, Py_TYPE(instance))).get()));
  }
}

// ATen's in-place and out= operators return the tensors that they wrote to, whatever a
// __torch_dispatch__ returns: most wrap every result anew. Empty for any other operator.
std::optional<Value> written_arguments(const Schema& schema, Args args) {
  if (!schema.name.starts_with("aten::") || schema.returns.empty()) return std::nullopt;
  std::vector<Value> written;
  for (const Argument& result : schema.returns) {
    if (!result.type.is_written()) return std::nullopt;
    const auto formal = std::ranges::find(schema.arguments, result.type, &Argument::type);
    if (formal == schema.arguments.end()) return std::nullopt;
    written.push_back(args[formal - schema.arguments.begin()]);
  }
  return written.size() == 1 ? std::move(written[0]) : Value::tuple(std::move(written));
}

// What every __torch_dispatch__ receives.
struct PythonArguments {
  PyObject *func, *types, *args, *kwargs;
};

// These two give null, with the exception set, if Python raises. `run_rule` is null unless the
// interpreter has used register_torch_dispatch.
PyRef offer_to_mode(State& state, PyObject* mode, PyObject* run_rule, const PythonArguments& call) {
  PyObject* args[] = {mode, call.func, call.types, call.args, call.kwargs};
  if (run_rule) return PyRef::adopt(PyObject_Vectorcall(run_rule, args, std::size(args), nullptr));
  return PyRef::adopt(
      PyObject_VectorcallMethod(state.objects.torch_dispatch_name, args, std::size(args), nullptr));
}

PyRef offer_to_subclasses(State& state, const PythonArguments& call) {
  PyObject* args[] = {call.func, call.types, call.args, call.kwargs};
  const PyRef run = state.helper(Helper::RunSubclasses);
  return PyRef::adopt(PyObject_Vectorcall(run.get(), args, std::size(args), nullptr));
}

void push_despite_error(ThreadState& thread, PyObject* stack, PyObject* mode) {
  PyObject* raised = PyErr_GetRaisedException();
  push(thread, stack, mode);
  PyErr_SetRaisedException(raised);
}

// The keys that the calls of __torch_dispatch__ under way on this thread have excluded.
thread_local constinit DispatchKeySet suspended_keys;

class SuspendKeys {
 public:
  explicit SuspendKeys(const ThreadState& thread)
      : outer_(std::exchange(suspended_keys,
                             suspended_keys | (kAbovePython - thread.keys.excluded))) {}
  ~SuspendKeys() { suspended_keys = outer_; }

 private:
  DispatchKeySet outer_;
  ExcludeKeys above_{kAbovePython};
};

class PythonDispatch final : public Kernel {
 public:
  explicit PythonDispatch(State& state) : state_(state) {}

  Value call(const Operator& op, DispatchKeySet keys, Args args) const override {
    ThreadState& thread = calling_thread();
    if (std::optional<Value> result = run(thread, op, args)) return std::move(*result);
    return op.redispatch(keys.below(DispatchKey::Python), args);
  }

 private:
  State& state_;

  std::optional<Value> run(ThreadState& thread, const Operator& op, Args args) const {
    State& state = state_;
    const Entry entry(state.interpreter);
    state.check_alive();
    PyRef types = PyRef::take(PyTuple_New(0));
    collect_types(args, types);
    const bool has_subclasses = PyTuple_GET_SIZE(types.get()) > 0;
    const PyRef stack = mode_stack(state);
    if (!has_subclasses && PyList_GET_SIZE(stack.get()) == 0) return std::nullopt;
    check_stack(thread);

    PythonCall* outer = PythonCall::on(thread);
    const PyRef list = PyRef::take(PyList_New(0)), keywords = PyRef::take(PyDict_New());
    unbind(
        state, outer, op.schema(), args,
        [&](PyRef value) { ok(PyList_Append(list.get(), value.get())); },
        [&](PyRef name, PyRef value) {
          ok(PyDict_SetItem(keywords.get(), name.get(), value.get()));
        });
    const PyRef positional = PyRef::take(PyList_AsTuple(list.get()));
    const PyRef overload = overload_object(state, op);
    const PyRef run_rule =
        PyDict_GET_SIZE(state.objects.dispatch_rules) ? state.helper(Helper::RunRule) : PyRef();

    // The layers above have had their turn at this call, as in PyTorch.
    const SuspendKeys above(thread);
    // A mode is off while it runs, so that its own calls reach the next one.
    const PyRef mode = pop(thread, stack.get());
    const auto who = [&] {
      const char* owner = mode ? type_name(mode.get())
                               : cast<PyTypeObject>(PyTuple_GET_ITEM(types.get(), 0)).tp_name;
      return concat(op.name(), ": the __torch_dispatch__ of ", owner, " (", *thread.home, ')');
    };
    const PythonArguments arguments{overload.get(), types.get(), positional.get(), keywords.get()};
    PyRef result = PyRef::share(Py_NotImplemented);
    if (mode) {
      result = offer_to_mode(state, mode.get(), run_rule.get(), arguments);
      push_despite_error(thread, stack.get(), mode.get());
    }
    if (result.get() == Py_NotImplemented && has_subclasses) {
      result = offer_to_subclasses(state, arguments);
    }
    if (!result) {
      throw_from(who(), mode ? "call `func` without entering the mode again"
                             : "unwrap the arguments, or call super().__torch_dispatch__");
    }

    Value value;
    std::string why = "returned NotImplemented, and nothing else took the call";
    const bool declined = result.get() == Py_NotImplemented;
    if (auto written = written_arguments(op.schema(), args); written && !declined) return written;
    if (declined || !bind_result(state, op.schema(), result.get(), value, why)) {
      throw_attributed(declined ? ErrorKind::Type : ErrorKind::Runtime, ErrorOrigin::Override,
                       concat(who(), ' ', why));
    }
    if (outer) outer->remember_result(std::move(result));
    return value;
  }
};

void enter_mode(PyObject*, PyArgs args) {
  State& state = State::current();
  const PyRef stack = mode_stack(state);
  // As in PyTorch, leaving takes off the innermost mode, whichever that is.
  const auto leave = [&state](ThreadState& thread, PyObject*) {
    pop(thread, mode_stack(state).get());
  };
  open_scope(state, {PyRef::share(args[0]), leave});
  push(own_thread(state), stack.get(), args[0]);
}

// Takes all modes off for the length of its argument's block.
void hide_modes(PyObject*, PyArgs args) {
  State& state = State::current();
  const PyRef stack = mode_stack(state);
  const auto hidden = std::make_shared<PyRef>(PyRef::take(PyList_AsTuple(stack.get())));
  const auto leave = [&state, hidden](ThreadState& thread, PyObject*) {
    for (PyObject* mode : tuple_items(hidden->get())) push(thread, mode_stack(state).get(), mode);
  };
  open_scope(state, {PyRef::share(args[0]), leave});
  while (PyList_GET_SIZE(stack.get()) > 0) pop(own_thread(state), stack.get());
}

PyRef get_suspended_keys(PyObject*, PyArgs) { return py_int(suspended_keys.bits()); }

// Outermost first.
PyRef active_modes(PyObject*, PyArgs) {
  return PyRef::take(PySequence_List(mode_stack(State::current()).get()));
}

}  // namespace

HiddenModes::HiddenModes(State& state) {
  state.check_alive();
  stack_ = mode_stack(state);
  if (PyList_GET_SIZE(stack_.get()) == 0) return;
  hidden_ = PyRef::take(PyList_AsTuple(stack_.get()));
  ok(PyList_Clear(stack_.get()));
}

HiddenModes::~HiddenModes() {
  if (PyList_SetSlice(stack_.get(), 0, PY_SSIZE_T_MAX, hidden_.get()) < 0)
    PyErr_WriteUnraisable(nullptr);
}

void announce_read(PyObject* tensor) {
  State& state = State::current();
  if (!own_thread(state).keys.included.has(DispatchKey::Python)) return;
  const PyRef modes = PyRef::take(PyList_AsTuple(mode_stack(state).get()));
  for (PyObject* mode : tuple_items(modes.get())) {
    if (ok(PyObject_HasAttrStringWithError(mode, "_before_read")))
      PyRef::share(mode).attr("_before_read")(tensor);
  }
}

void add_modes(State& state, PyObject* module) {
  state.python_dispatch = std::make_unique<PythonDispatch>(state);
  state.interpreter.context().python_dispatch = state.python_dispatch.get();
  state.objects.torch_dispatch_name =
      PyRef::take(PyUnicode_InternFromString("__torch_dispatch__")).release();
  state.objects.modes_key = py_str("pyinterp.modes").release();
  state.objects.dispatch_rules = PyRef::take(PyDict_New()).release();
  ok(PyModule_AddObjectRef(module, "dispatch_rules", state.objects.dispatch_rules));
  static PyMethodDef functions[] = {def<enter_mode, 1>("enter_mode"),
                                    def<hide_modes, 1>("hide_modes"),
                                    def<active_modes, 0>("active_modes"),
                                    def<get_suspended_keys, 0>("suspended_keys"),
                                    {}};
  ok(PyModule_AddFunctions(module, functions));
  add_scopes(state, module);
}

}  // namespace pyinterp::python
