// csrc/engine as classes of pyinterp._host, for the scheduler in pyinterp/_engine.
#pragma once

#include <pybind11/pybind11.h>

namespace pyinterp::engine {

void add_classes(pybind11::module_& module);

}  // namespace pyinterp::engine
