// pyinterp._C, which every interpreter loads. It uses the C API because pybind11 caches by
// interpreter address, leaks with each interpreter, and costs ten times as much per call.
#include "python/capi.h"
#include "runtime/cpython.h"

namespace pyinterp::python {

void add_threads(State& state, PyObject* module);

namespace {

State*& state_of(PyObject* module) { return *static_cast<State**>(PyModule_GetState(module)); }

PyObject* add_exception(PyObject* module, const char* name, const char* doc, PyObject* bases) {
  PyRef type = PyRef::take(PyErr_NewExceptionWithDoc(name, doc, bases, nullptr));
  ok(PyModule_AddType(module, &cast<PyTypeObject>(type.get())));
  return type.release();
}

void at_exit(PyObject*, PyArgs) { Interpreter::current().at_exit(); }

PyRef interpreter_name(PyObject*, PyArgs) { return py_str(Interpreter::current().context().name); }

void populate(State& state, PyObject* module) {
  state.objects.interpreter_error =
      add_exception(module, "pyinterp.InterpreterError",
                    "An interpreter is closed, or could not finish a call.", PyExc_RuntimeError);
  state.objects.argument_error = add_exception(
      module, "pyinterp._C.ArgumentError", "Arguments do not fit an operator's schema.",
      PyRef::take(PyTuple_Pack(2, PyExc_TypeError, PyExc_RuntimeError)).get());
  for (auto add :
       {add_constants, add_size, add_tensor, add_tensor_data, add_buffers, add_dlpack,
        add_overloads, add_packets, add_registration, add_continuations, add_modes, add_inspection,
        add_crossing, add_programs, add_stored_weights, add_requests, add_threads}) {
    add(state, module);
  }
  static PyMethodDef functions[] = {
      def<at_exit, 0>("at_exit"), def<interpreter_name, 0>("interpreter_name"), {}};
  ok(PyModule_AddFunctions(module, functions));
  ok(PyModule_AddObjectRef(module, "is_main",
                           py_bool(&state.interpreter == &Interpreter::main()).get()));
  ok(PyModule_AddIntConstant(module, "interpreter_limit", Interpreter::kLimit));
  import_module("atexit").attr("register")(PyRef::share(module).attr("at_exit").get());
}

int execute(PyObject* module) {
  if (const std::optional<std::string> why = cpython::why_unsupported()) {
    PyErr_SetString(PyExc_ImportError, why->c_str());
    return -1;
  }
  Interpreter& interpreter = Interpreter::current();
  if (interpreter.bridge()) {
    PyErr_SetString(PyExc_ImportError, "pyinterp._C can be loaded only once in an interpreter");
    return -1;
  }
  // The interpreter's record owns the state, so it outlives every object that points to it.
  interpreter.set_bridge(std::make_unique<State>(interpreter));
  state_of(module) = static_cast<State*>(interpreter.bridge());
  return guarded([&] { return populate(*state_of(module), module), 0; });
}

int traverse(PyObject* module, visitproc visit, void* arg) {
  if (State* state = state_of(module)) {
    for (PyObject* object : state->all_objects()) Py_VISIT(object);
  }
  return 0;
}

int clear(PyObject* module) {
  if (State* state = state_of(module)) {
    while (state->spare_count) PyObject_GC_Del(state->spare_tensors[--state->spare_count]);
    for (PyObject*& object : state->all_objects()) Py_CLEAR(object);
  }
  return 0;
}

PyModuleDef_Slot slots[] = {
    {Py_mod_exec, reinterpret_cast<void*>(execute)},
    {Py_mod_multiple_interpreters, Py_MOD_PER_INTERPRETER_GIL_SUPPORTED},
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
    {},
};

PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "pyinterp._C",
    .m_doc = "The dispatcher's bindings. Private.",
    .m_size = sizeof(State*),
    .m_methods = nullptr,
    .m_slots = slots,
    .m_traverse = traverse,
    .m_clear = clear,
    .m_free = [](void* module) { clear(static_cast<PyObject*>(module)); },
};

}  // namespace
}  // namespace pyinterp::python

PyMODINIT_FUNC PyInit__C() { return PyModuleDef_Init(&pyinterp::python::definition); }
