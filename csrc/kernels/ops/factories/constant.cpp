// Tensors filled with one value, and the identity matrix.
#include "kernels/aten.h"
#include "kernels/builtin.h"
#include "kernels/ops/factories/factory.h"

namespace pyinterp {
namespace {

using OptionalFormat = std::optional<MemoryFormat>;

Tensor zeros(IntSpan size, OPTIONS_PARAMS) { return aten::zero_(aten::empty(size, OPTIONS)); }

/// The dtype of a Python number. A complex one arrives as a wrapped tensor.
DType dtype_for(const Value& number) {
  if (number.is_tensor()) return DType::Complex64;
  return number.to_scalar().is_floating() ? DType::Float32 : number.to_scalar().dtype();
}

Tensor full(IntSpan size, const Value& value, OPTIONS_PARAMS) {
  dtype = dtype.value_or(dtype_for(value));
  return aten::fill_scalar_(aten::empty(size, OPTIONS), value);
}

Tensor ones(IntSpan size, OPTIONS_PARAMS) { return full(size, 1.0, OPTIONS); }

Tensor scalar_tensor(const Value& value, OPTIONS_PARAMS) {
  dtype = dtype.value_or(DType::Float32);
  return full({}, value, OPTIONS);
}

Tensor zeros_like(const Tensor& self, OPTIONS_PARAMS, OptionalFormat format) {
  return aten::zero_(aten::empty_like(self, OPTIONS, format));
}

Tensor full_like(const Tensor& self, const Value& value, OPTIONS_PARAMS, OptionalFormat format) {
  return aten::fill_scalar_(aten::empty_like(self, OPTIONS, format), value);
}

Tensor ones_like(const Tensor& self, OPTIONS_PARAMS, OptionalFormat format) {
  return full_like(self, 1.0, OPTIONS, format);
}

Tensor new_zeros(const Tensor& self, IntSpan size, OPTIONS_PARAMS) {
  return aten::zero_(aten::new_empty(self, size, OPTIONS));
}

Tensor new_full(const Tensor& self, IntSpan size, const Value& value, OPTIONS_PARAMS) {
  return aten::fill_scalar_(aten::new_empty(self, size, OPTIONS), value);
}

Tensor new_ones(const Tensor& self, IntSpan size, OPTIONS_PARAMS) {
  return new_full(self, size, 1.0, OPTIONS);
}

Tensor eye(int64_t rows, int64_t columns, OPTIONS_PARAMS) {
  Tensor out = zeros(Dims{rows, columns}, OPTIONS);
  aten::fill_scalar_(aten::diagonal(out), Scalar(1));
  return out;
}

Tensor square_eye(int64_t n, OPTIONS_PARAMS) { return eye(n, n, OPTIONS); }

}  // namespace

PYINTERP_BUILTINS(m) {
  m.any_device("zeros(SymInt[] size, *, " OPTIONS_SCHEMA ") -> Tensor", zeros);
  m.any_device("ones(SymInt[] size, *, " OPTIONS_SCHEMA ") -> Tensor", ones);
  m.any_device("full(SymInt[] size, Scalar fill_value, *, " OPTIONS_SCHEMA ") -> Tensor", full);
  m.any_device("scalar_tensor(Scalar s, *, " OPTIONS_SCHEMA ") -> Tensor", scalar_tensor);
  m.any_device("zeros_like(Tensor self, *, " LIKE_SCHEMA, zeros_like);
  m.any_device("ones_like(Tensor self, *, " LIKE_SCHEMA, ones_like);
  m.any_device("full_like(Tensor self, Scalar fill_value, *, " LIKE_SCHEMA, full_like);
  m.any_device("new_zeros(Tensor self, SymInt[] size, *, " OPTIONS_SCHEMA ") -> Tensor", new_zeros);
  m.any_device("new_ones(Tensor self, SymInt[] size, *, " OPTIONS_SCHEMA ") -> Tensor", new_ones);
  m.any_device("new_full(Tensor self, SymInt[] size, Scalar fill_value, *, " OPTIONS_SCHEMA
               ") -> Tensor",
               new_full);
  m.any_device("eye(SymInt n, *, " OPTIONS_SCHEMA ") -> Tensor", square_eye);
  m.any_device("eye.m(SymInt n, SymInt m, *, " OPTIONS_SCHEMA ") -> Tensor", eye);
}

}  // namespace pyinterp
