// Lets a pybind11 module, in the main interpreter, take and return pyinterp.Tensor without a copy.
// Link pyinterp::core.
#pragma once

#include <pybind11/pybind11.h>

#include <atomic>

#include "pyinterp/tensor.h"

namespace pyinterp::detail {

/// What pyinterp._host lends to other modules.
struct CasterApi {
  Tensor (*from_python)(PyObject* object);
  PyObject* (*to_python)(const Tensor& tensor);
  void (*raise_current)();
};
inline constexpr const char* kCasterApiName = "pyinterp._host.caster_api";

// Hidden, since each module must register a translator of its own.
[[gnu::visibility("hidden")]] inline const CasterApi& caster_api() {
  if (PyInterpreterState_Get() != PyInterpreterState_Main()) {
    throw pybind11::type_error("a Tensor can pass through pybind11 only in the main interpreter");
  }
  // Not a guarded static: the import may hand the GIL to a thread that then waits for the guard.
  static std::atomic<const CasterApi*> api{nullptr};
  if (const CasterApi* known = api.load()) return *known;
  const auto capsule = pybind11::module_::import("pyinterp._host").attr("caster_api");
  const auto* found = capsule.cast<pybind11::capsule>().get_pointer<const CasterApi>();
  if (!api.exchange(found)) {
    pybind11::register_local_exception_translator([](std::exception_ptr thrown) {
      try {
        std::rethrow_exception(thrown);
      } catch (const Error&) {
        api.load()->raise_current();
      }
    });
  }
  return *found;
}

}  // namespace pyinterp::detail

/// An undefined Tensor is returned as None. From the first conversion on, a pyinterp::Error leaves
/// the module as the Python exception of its kind, and an override's exception as itself.
template <>
struct pybind11::detail::type_caster<pyinterp::Tensor> {
  PYBIND11_TYPE_CASTER(pyinterp::Tensor, const_name("pyinterp.Tensor"));

  bool load(handle source, bool) {
    value = pyinterp::detail::caster_api().from_python(source.ptr());
    return value.defined();
  }
  static handle cast(const pyinterp::Tensor& tensor, return_value_policy, handle) {
    return pyinterp::detail::caster_api().to_python(tensor);
  }
};
