// Its first block is sound, and its second has a kernel that disagrees with the schema.
#include <pyinterp/library.h>

using pyinterp::Tensor;

PYINTERP_LIBRARY(broken, m) {
  m.def("sound(Tensor x) -> Tensor", [](const Tensor& x) { return x; });
  m.def("scale(Tensor x, float factor) -> Tensor");
}

PYINTERP_LIBRARY_IMPL(broken, CPU, m) {
  m.impl("scale", [](const Tensor& x, int64_t) { return x; });
}
