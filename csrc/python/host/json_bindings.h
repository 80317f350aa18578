// json_arrays.h as functions of pyinterp._host, which release the GIL for all but short input.
#pragma once

#include <pybind11/pybind11.h>

namespace pyinterp::json {

void add_functions(pybind11::module_& module);

}  // namespace pyinterp::json
