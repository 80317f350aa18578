// pyinterp._host, which only the main interpreter loads: what changes the whole process.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "core/per_thread.h"
#include "pyinterp/caller.h"
#include "pyinterp/library.h"
#include "pyinterp/pybind11.h"
#include "python/crossing.h"
#include "python/host/engine_bindings.h"
#include "python/host/json_bindings.h"
#include "runtime/cpython.h"
#include "runtime/entry.h"
#include "runtime/interpreter_list.h"
#include "runtime/proxy_thread.h"

namespace py = pybind11;
using namespace pyinterp;

namespace {

/// Closes its interpreter when Python drops it. A `__del__` could not: a signal may land before the
/// new interpreter has been stored, or inside the `__del__` itself.
struct Owner {
  explicit Owner(std::optional<std::string> name)
      : interpreter(Interpreter::create(std::move(name))) {}
  Owner(const Owner&) = delete;
  ~Owner() {
    try {
      interpreter->begin_close();
    } catch (const Error&) {
      // There was no thread for it. It closes at exit, which needs none.
    }
  }

  const std::shared_ptr<Interpreter> interpreter;
};

// Calls a function on a thread where no signal handler runs.
PyRef call_without_signals(py::handle function, const py::args& args, const py::kwargs& kwargs) {
  std::shared_ptr<ProxyThread> proxy;
  try {
    // Once exit has begun, no other thread can enter the main interpreter.
    if (cpython::hears_signals() && Interpreter::main().is_open()) proxy = ProxyThread::start();
  } catch (const Error&) {
    // With no thread to be had, closing things unshielded is better than not closing them.
  }
  if (!proxy) return PyRef::take(PyObject_Call(function.ptr(), args.ptr(), kwargs.ptr()));

  struct ShieldedCall {
    ShieldedCall(py::handle function, py::handle args, py::handle kwargs)
        : function(PyRef::share(function.ptr())),
          args(PyRef::share(args.ptr())),
          kwargs(PyRef::share(kwargs.ptr())) {}
    HomeRef function, args, kwargs;
    std::optional<HomeRef> result;
  };
  const auto job = std::make_shared<ShieldedCall>(function, args, kwargs);
  proxy->run_last([share = job]() mutable {
    const Entry in_main(Interpreter::main());
    // Let go under the GIL. If a signal has ended the wait, the result would otherwise live until
    // the main thread next runs Python, and it may be a new interpreter.
    const auto job = std::move(share);
    job->result.emplace(
        PyRef::take(PyObject_Call(job->function.get(), job->args.get(), job->kwargs.get())));
  });
  return PyRef::share(job->result->get());
}

// See pyinterp/_interpreters/signals.py.
py::object call_shielded(py::handle function, py::handle then, const py::args& args,
                         const py::kwargs& kwargs) {
  PyRef result = call_without_signals(function, args, kwargs);
  if (!then.is_none()) result = PyRef::take(PyObject_Call(then.ptr(), args.ptr(), kwargs.ptr()));
  return py::reinterpret_steal<py::object>(result.release());
}

// The capsules are for _C.call_in. They keep nothing alive: the objects that they came from do.
void add_interpreters(py::module_& module) {
  py::class_<Owner>(module, "Interpreter", py::module_local())
      .def(py::init<std::optional<std::string>>())
      .def_property_readonly("id", [](Owner& self) { return self.interpreter->id(); })
      .def_property_readonly("name", [](Owner& self) { return self.interpreter->context().name; })
      .def_property_readonly("is_open", [](Owner& self) { return self.interpreter->is_open(); })
      .def_property_readonly("capsule",
                             [](Owner& self) {
                               return py::capsule(self.interpreter.get(),
                                                  python::kInterpreterCapsule);
                             })
      .def_property_readonly("version",
                             [](Owner& self) { return self.interpreter->context().version.load(); })
      .def("interrupt", [](Owner& self) { self.interpreter->interrupt(); })
      .def("check_outside", [](Owner& self) { self.interpreter->check_outside(); })
      .def("begin_close", [](Owner& self) { self.interpreter->begin_close(); })
      .def("close", [](Owner& self, double seconds) {
        return self.interpreter->close(Interpreter::Seconds(seconds));
      });

  module.def("live_interpreters", [] {
    std::vector<std::string> names;
    for (const auto& each : Interpreter::created()) names.push_back(each->context().name);
    return names;
  });
  module.def("is_exiting", [] { return InterpreterList::instance().is_exiting(); });
  module.def("call_shielded", call_shielded);
}

}  // namespace

PYBIND11_MODULE(_host, module, py::mod_gil_not_used()) {
  // For pybind11's thread-local data. See core/per_thread.h.
  [[maybe_unused]] PYINTERP_STATIC_TLS static thread_local volatile bool allocated_with_thread;
  allocated_with_thread = true;
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error&) {
      Interpreter::main().bridge()->raise_current();
    }
  });
  py::module_::import("pyinterp._C");
  json::add_functions(module);
  add_interpreters(module);
  engine::add_classes(module);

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
