// The buffer protocol's slots for Tensor.
#pragma once

#include <Python.h>

#include "pyinterp/tensor.h"

namespace pyinterp::python {

/// PyTorch ignores the read-only flag, and may be given any array or buffer. So wherever it has
/// been imported, read-only memory leaves only as a copy.
bool exports_a_copy(const Tensor& tensor);

int get_buffer(PyObject* self, Py_buffer* view, int flags);
void release_buffer(PyObject* self, Py_buffer* view);

}  // namespace pyinterp::python
