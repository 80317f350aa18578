// `pyinterp.Size`, the tuple that a tensor's shape is.
#include "python/tensor.h"

namespace pyinterp::python {
namespace {

PyRef as_size(PyObject* tuple) {
  return PyRef::share(as_object(State::current().objects.size_type))(tuple);
}

PyRef numel(PyObject* self, PyArgs) {
  PyRef product = py_int(1);
  for (PyObject* size : tuple_items(self))
    product = PyRef::take(PyNumber_Multiply(product.get(), size));
  return product;
}

PyObject* subscript(PyObject* self, PyObject* index) {
  PyObject* item = PyTuple_Type.tp_as_mapping->mp_subscript(self, index);
  if (!PySlice_Check(index) || !item) return item;
  return guarded([&] { return as_size(PyRef::adopt(item).get()); });
}

PyObject* join(PyObject* left, PyObject* right) {
  if (!PyTuple_Check(left) || !PyTuple_Check(right)) Py_RETURN_NOTIMPLEMENTED;
  return guarded([&] {
    return as_size(PyRef::take(PyTuple_Type.tp_as_sequence->sq_concat(left, right)).get());
  });
}

int traverse_size(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  return PyTuple_Type.tp_traverse(self, visit, arg);
}

}  // namespace

PyRef new_size(State& state, IntSpan sizes) {
  PyRef size = PyRef::take(PyType_GenericAlloc(state.objects.size_type, std::ssize(sizes)));
  cast<PyTupleObject>(size.get()).ob_hash = -1;
  for (size_t i = 0; i < sizes.size(); ++i)
    PyTuple_SET_ITEM(size.get(), i, py_int(sizes[i]).release());
  return size;
}

void add_size(State& state, PyObject* module) {
  static PyMethodDef methods[] = {def<numel, 0>("numel", "The product of the sizes."), {}};
  state.objects.size_type = add_type(module, "pyinterp.Size", 0, 0,
                                     {slot(Py_tp_base, &PyTuple_Type), slot(Py_tp_methods, methods),
                                      slot(Py_tp_traverse, traverse_size),
                                      slot(Py_mp_subscript, subscript), slot(Py_nb_add, join)});
}

}  // namespace pyinterp::python
