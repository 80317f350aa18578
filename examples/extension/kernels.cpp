// Two operators that every interpreter can call, and override, once the library is loaded.
#include <pyinterp/caller.h>
#include <pyinterp/library.h>

namespace {

using pyinterp::DType;
using pyinterp::Op;
using pyinterp::Tensor;

// The checks and the result's shape, which are all that Meta needs.
Tensor squash_result(const Tensor& x, double limit) {
  PYINTERP_CHECK_AS(Type, x.dtype() == DType::Float32, "expected float32, got ", x.dtype());
  PYINTERP_CHECK_AS(Value, limit > 0, "limit must be positive, not ", limit);
  return Tensor::empty(x.shape(), x.dtype(), x.device());
}

Tensor squash_cpu(const Tensor& x, double limit) {
  static const Op contiguous("aten::contiguous");
  const Tensor result = squash_result(x, limit), input = contiguous(x);
  const float* from = input.data<float>();
  float* to = result.mutable_data<float>();
  const pyinterp::ReleaseGil if_large(x.numel());
  for (int64_t i = 0; i < x.numel(); ++i) to[i] = limit * from[i] / (limit + std::abs(from[i]));
  return result;
}

// Nothing in C++ defines tenant::activation. Each interpreter brings its own, in Python.
Tensor residual(const Tensor& x) {
  static const Op activation("tenant::activation"), add("aten::add.Tensor");
  return add(x, activation(x));
}

}  // namespace

PYINTERP_LIBRARY(example, m) {
  m.def("squash(Tensor x, float limit=1.0) -> Tensor");
  m.def("residual(Tensor x) -> Tensor", residual);
}

PYINTERP_LIBRARY_IMPL(example, CPU, m) { m.impl("squash", squash_cpu); }

PYINTERP_LIBRARY_IMPL(example, Meta, m) { m.impl("squash", squash_result); }
