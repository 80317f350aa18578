// Dtypes, devices, layouts and memory formats: one Python object for each value.
#pragma once

#include "python/capi.h"

namespace pyinterp::python {

/// `value` holds one of the four.
PyRef constant_object(State& state, const Value& value);
/// None if `object` is none of the four.
Value constant_value(State& state, PyObject* object);
/// Throws a TypeError for anything else.
DType dtype_argument(State& state, PyObject* object);
/// From a device, or from its name.
Device device_argument(State& state, PyObject* object);

}  // namespace pyinterp::python
