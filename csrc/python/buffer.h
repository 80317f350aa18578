// The buffer protocol's slots for Tensor.
#pragma once

#include <Python.h>

namespace pyinterp::python {

int get_buffer(PyObject* self, Py_buffer* view, int flags);
void release_buffer(PyObject* self, Py_buffer* view);

}  // namespace pyinterp::python
