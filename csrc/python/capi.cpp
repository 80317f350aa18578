#include "python/capi.h"

namespace pyinterp::python {

PyTypeObject* add_type(PyObject* module, const char* name, size_t size, unsigned flags,
                       std::initializer_list<PyType_Slot> slots) {
  std::vector<PyType_Slot> all(slots);
  all.push_back({});
  PyType_Spec spec = {name, static_cast<int>(size), 0,
                      static_cast<unsigned>(flags | Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC),
                      all.data()};
  PyRef type = PyRef::take(PyType_FromModuleAndSpec(module, &spec, nullptr));
  ok(PyModule_AddType(module, &cast<PyTypeObject>(type.get())));
  return &cast<PyTypeObject>(type.release());
}

void add_methods(PyTypeObject* type, PyMethodDef* methods) {
  for (; methods->ml_name; ++methods) {
    const PyRef method = PyRef::take(PyDescr_NewMethod(type, methods));
    ok(PyObject_SetAttrString(as_object(type), methods->ml_name, method.get()));
  }
}

int traverse_type(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  return 0;
}

}  // namespace pyinterp::python
