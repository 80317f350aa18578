// The module state of pyinterp._C: every Python object that the bindings keep, per interpreter.
#pragma once

#include "runtime/interpreter.h"
#include "runtime/python_error.h"

namespace pyinterp::python {

/// Python functions that the bindings call. Each is imported on first use; see state.cpp.
enum class Helper { Rebuild, Simplify, Unpickle, Resolve, RunRule, RunSubclasses, Count };

class State final : public Bridge {
 public:
  explicit State(Interpreter& interpreter) : interpreter(interpreter) {}
  /// The state of the interpreter whose GIL this thread holds.
  static State& current();

  /// Throws once the module has been cleared, which late finalisers can see.
  void check_alive() const {
    PYINTERP_CHECK_AS(Interpreter, objects.tensor_type, "pyinterp has shut down");
  }
  PyRef helper(Helper which);

  Value pack(PyObject* object) override;
  Value pack_for_python(PyObject* object) override;
  PyRef unpack(const Value& value) override;
  Tensor tensor_of(PyObject* object) override;
  void raise_current() noexcept override;

  /// Nothing but strong references, which the module traverses and clears as an array.
  struct Objects {
    PyTypeObject *tensor_type, *overload_type, *packet_type, *handle_type, *continuation_type;
    PyTypeObject *object_type, *constant_types[4];
    PyTypeObject *undoable_type, *module_type, *module_base_type, *size_type;
    PyObject* constants[4][kNumDTypes];  ///< By Value::Tag from DType on, then by value.
    PyObject *argument_error, *interpreter_error;
    PyObject *overloads, *packets;  ///< Caches, which give each operator one object.
    PyObject* dispatch_rules;       ///< What register_torch_dispatch has registered.
    PyObject *torch_dispatch_name, *modes_key, *scopes_key;
    PyObject* scope_modules;  ///< The records of the modules that module_scope has named.
    PyObject* helpers[static_cast<int>(Helper::Count)];
  } objects{};
  std::span<PyObject*> all_objects() {
    return {reinterpret_cast<PyObject**>(&objects), sizeof objects / sizeof(PyObject*)};
  }

  /// Dead Tensor objects, kept to save allocating the next. Only the GIL makes that safe.
#ifdef Py_GIL_DISABLED
  static constexpr bool kRecyclesTensors = false;
#else
  static constexpr bool kRecyclesTensors = true;
#endif
  PyObject* spare_tensors[8];
  size_t spare_count = 0;

  Interpreter& interpreter;
  std::unique_ptr<const Kernel> python_dispatch;
};

/// Runs the body of a C API function. This is the one place where C++ exceptions become Python's.
/// The body returns a PyRef, nothing (for None) or an int.
template <class Body>
auto guarded(Body body) noexcept {
  using Result = decltype(body());
  using Returned = std::conditional_t<std::is_same_v<Result, int>, int, PyObject*>;
  try {
    if constexpr (std::is_void_v<Result>) {
      body();
      return Py_NewRef(Py_None);
    } else if constexpr (std::is_same_v<Result, int>) {
      return body();
    } else {
      return body().release();
    }
  } catch (...) {
    Interpreter::current().bridge()->raise_current();
    if constexpr (std::is_same_v<Returned, int>) {
      return -1;
    } else {
      return Returned{};
    }
  }
}

// Each file adds its own types and functions to the module. module.cpp calls them in this order.
void add_constants(State& state, PyObject* module);
void add_size(State& state, PyObject* module);
void add_tensor(State& state, PyObject* module);
void add_tensor_data(State& state, PyObject* module);
void add_buffers(State& state, PyObject* module);
void add_dlpack(State& state, PyObject* module);
void add_overloads(State& state, PyObject* module);
void add_packets(State& state, PyObject* module);
void add_registration(State& state, PyObject* module);
void add_continuations(State& state, PyObject* module);
void add_modes(State& state, PyObject* module);
void add_inspection(State& state, PyObject* module);
void add_crossing(State& state, PyObject* module);
void add_programs(State& state, PyObject* module);
void add_stored_weights(State& state, PyObject* module);
void add_requests(State& state, PyObject* module);

// add_registration calls these.
void add_module_scopes(State& state, PyObject* module);
void add_recording(State& state, PyObject* module);

}  // namespace pyinterp::python
