// Uses managers inside a process that already runs Python.
#include <pyinterp/deploy.h>
#include <pyinterp/library.h>

using namespace pyinterp;

namespace {

Tensor call_in(deploy::InterpreterManager& manager, std::string_view function, const Tensor& x) {
  return manager.acquire_one().eval(function)({x}).to_tensor();
}

Tensor in_new_manager(std::string_view function, const Tensor& x) {
  deploy::InterpreterManager manager(1);
  return call_in(manager, function, x);
}

// It is destroyed after Python has been finalised.
Tensor in_static_manager(std::string_view function, const Tensor& x) {
  static deploy::InterpreterManager manager(1);
  return call_in(manager, function, x);
}

}  // namespace

PYINTERP_LIBRARY(guest, m) {
  m.def("in_new_manager(str function, Tensor x) -> Tensor", in_new_manager);
  m.def("in_static_manager(str function, Tensor x) -> Tensor", in_static_manager);
}
