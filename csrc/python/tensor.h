// pyinterp.Tensor.
#pragma once

#include "python/capi.h"

namespace pyinterp::python {

struct TensorObject {
  PyObject ob_base;
  /// Never has a Subclass: that would hold this object, and make a cycle.
  Tensor tensor;
  State* state;
  PyObject* dict;
  PyObject* weak_references;
  /// A wrapper subclass has a shape, and no data of its own.
  bool is_wrapper;
};

/// Holds a subclass instance for as long as C++ holds its tensor.
class PythonSubclass final : public Subclass {
 public:
  explicit PythonSubclass(PyObject* instance) : instance(PyRef::share(instance)) {}
  HomeRef instance;
};

/// The subclass instance behind `tensor`, if it has one in this interpreter.
inline PyObject* subclass_instance(const Tensor& tensor) {
  return tensor.subclass() ? static_cast<PythonSubclass*>(tensor.subclass())->instance.get()
                           : nullptr;
}

inline bool is_tensor(State& state, PyObject* object) {
  return PyObject_TypeCheck(object, state.objects.tensor_type);
}
inline const Tensor& tensor_in(PyObject* object) { return cast<TensorObject>(object).tensor; }
/// The same, after checking that its data can be read from Python.
const Tensor& readable_tensor_in(PyObject* object);

/// The tensor as an operator's argument. It borrows from `object`, unless that is of a subclass
/// with a __torch_dispatch__.
Value tensor_value(State& state, PyObject* object);
PyRef new_tensor_object(State& state, Tensor tensor);
/// A `pyinterp.Size`.
PyRef new_size(State& state, IntSpan sizes);
PyRef number_object(const Scalar& number);
/// The same, for the only element of a CPU tensor, which may be complex.
PyRef number_object(const Tensor& tensor);
/// A Python complex as a wrapped number, which is how it passes for a Tensor or a Scalar.
Tensor wrap_complex(PyObject* number);

/// Memory that a Python object in this interpreter lends. `give_back(loan)` runs here, under the
/// GIL, when the last view dies or if this throws. Strides are in bytes.
Tensor borrow_tensor(void* data, DType dtype, IntSpan shape, IntSpan byte_strides, bool read_only,
                     void (*give_back)(void*), void* loan);

}  // namespace pyinterp::python
