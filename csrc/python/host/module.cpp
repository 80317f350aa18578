// pyinterp._host, which only the main interpreter loads: what changes the whole process.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "pyinterp/caller.h"
#include "pyinterp/library.h"
#include "pyinterp/pybind11.h"
#include "python/crossing.h"
#include "python/host/json_bindings.h"

namespace py = pybind11;
using namespace pyinterp;

PYBIND11_MODULE(_host, module, py::mod_gil_not_used()) {
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error&) {
      Interpreter::main().bridge()->raise_current();
    }
  });
  py::module_::import("pyinterp._C");
  json::add_functions(module);

  py::class_<Interpreter, std::shared_ptr<Interpreter>>(module, "Interpreter", py::module_local())
      .def(py::init(&Interpreter::create))
      .def_property_readonly("id", &Interpreter::id)
      .def_property_readonly("name", [](Interpreter& self) { return self.context().name; })
      .def_property_readonly("is_open", &Interpreter::is_open)
      // For _C.call_in. It does not keep the interpreter's record alive: this object does.
      .def_property_readonly(
          "capsule",
          [](Interpreter& self) { return py::capsule(&self, python::kInterpreterCapsule); })
      .def("interrupt", &Interpreter::interrupt, py::arg("thread_id") = py::none())
      .def("check_outside", &Interpreter::check_outside)
      .def("begin_close", &Interpreter::begin_close)
      .def("close", [](Interpreter& self, double seconds) {
        return self.close(Interpreter::Seconds(seconds));
      });
  module.def("created", &Interpreter::created);

  static constexpr detail::CasterApi caster_api = {
      [](PyObject* object) { return Interpreter::main().bridge()->tensor_of(object); },
      [](const Tensor& tensor) { return Interpreter::main().bridge()->unpack(tensor).release(); },
      [] { Interpreter::main().bridge()->raise_current(); },
  };
  module.attr("caster_api") = py::capsule(&caster_api, detail::kCasterApiName);

  module.def("load_library", [](const std::string& path) {
    // Its blocks register in the base, and see the base alone.
    const ReleaseGil others;
    load_library(path);
  });
}
