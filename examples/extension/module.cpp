// A pybind11 module whose functions take and return pyinterp.Tensor.
#include <pyinterp/operator.h>
#include <pyinterp/pybind11.h>

using pyinterp::Tensor;

PYBIND11_MODULE(example_module, m, pybind11::mod_gil_not_used()) {
  m.def("first_row", [](const Tensor& matrix) {
    static const pyinterp::Op select("aten::select.int");
    return select(matrix, int64_t{0}, int64_t{0});
  });
}
