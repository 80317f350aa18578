// Comparisons, and logical and bitwise operators.
#include <cstring>

#include "kernels/aten.h"
#include "kernels/copy.h"
#include "kernels/ops/pointwise/variants.h"

namespace pyinterp {
namespace {

using enum Promotion;
using enum Accepts;

Tensor isclose(const Tensor& self, const Tensor& other, double rtol, double atol, bool equal_nan) {
  PYINTERP_CHECK(self.dtype() == other.dtype(), "expected one dtype, but got ", self.dtype(),
                 " and ", other.dtype());
  PYINTERP_CHECK(rtol >= 0 && atol >= 0, "rtol and atol must not be negative, but are ", rtol,
                 " and ", atol);
  const Tensor close = aten::eq(self, other);
  const bool floating = is_floating(self.dtype()) || is_complex(self.dtype());
  if (floating && equal_nan)
    aten::__ior__(close, aten::bitwise_and(aten::isnan(self), aten::isnan(other)));
  if (rtol == 0 && atol == 0) return close;
  const Tensor left = self.dtype() == DType::Bool ? aten::to(self, DType::Float32) : self;
  const Tensor right = floating ? other : aten::to(other, DType::Float32);
  const Tensor allowed = aten::add_scalar(aten::abs(aten::mul_scalar(right, rtol)), atol);
  const Tensor error = aten::abs(aten::sub(left, right));
  const Tensor finite = aten::isfinite(error);
  return aten::__ior__(close, aten::__iand__(finite, aten::le(error, allowed)));
}

bool allclose(const Tensor& self, const Tensor& other, double rtol, double atol, bool equal_nan) {
  return aten::item.call<Scalar>(aten::all(aten::isclose(self, other, rtol, atol, equal_nan)))
      .to<bool>();
}

/// As in PyTorch it calls no other operator, so an override of eq does not change it.
bool equal(const Tensor& self, const Tensor& other) {
  if (!same_shape(self.shape(), other.shape())) return false;
  const Value operands[] = {box(self), box(other)};
  const Tensor same = Tensor::empty(self.shape(), DType::Bool);
  copy_into(same, Elementwise{eq_stub, 2, Predicate}(nullptr, operands));
  return same.numel() == 0 || !std::memchr(same.data(), 0, same.numel());
}

}  // namespace

PYINTERP_BUILTINS(m) {
  const Forms f;
  Variants v(m);

  const auto comparison = [&](const char* name, const ElementwiseStub& stub, const char* alias,
                              int line = __builtin_LINE()) {
    for (const Form& form : {f.tensor_out.no_in_place(), f.scalar, f.tensor_out.only_in_place()}) {
      v.define(name, form, {stub, 2, Predicate}, line);
      if (alias) v.alias(alias, name, form, line);
    }
  };
  comparison("eq", eq_stub, nullptr);
  comparison("ne", ne_stub, "not_equal");
  comparison("lt", lt_stub, "less");
  comparison("le", le_stub, "less_equal");
  comparison("gt", gt_stub, "greater");
  comparison("ge", ge_stub, "greater_equal");

  v.define("logical_not", f.unary, {logical_not_stub, 1, Predicate});
  v.define("logical_and", f.binary, {logical_and_stub, 2, Predicate});
  v.define("logical_or", f.binary, {logical_or_stub, 2, Predicate});
  v.define("logical_xor", f.binary, {logical_xor_stub, 2, Predicate});

  const auto bitwise = [&](const char* name, const ElementwiseStub& stub, const char* symbol,
                           int line = __builtin_LINE()) {
    v.define(name, f.tensor_out, {stub, 2, Common, IntegersAndBool}, line);
    for (const Form& form : {f.scalar, f.scalar_first}) v.wrap(name, form, f.tensor_out, line);
    v.alias(symbol, name, f.tensor_out.no_out(), line);
    v.alias(symbol, name, &stub == &bitwise_and_stub ? f.scalar.only_in_place() : f.scalar.no_out(),
            line);
  };
  v.define("bitwise_not", f.unary, {bitwise_not_stub, 1, Common, IntegersAndBool});
  v.alias("__and__", "bitwise_and", f.scalar.no_in_place().no_out());  // This one comes first.
  bitwise("bitwise_and", bitwise_and_stub, "__and__");
  bitwise("bitwise_or", bitwise_or_stub, "__or__");
  bitwise("bitwise_xor", bitwise_xor_stub, "__xor__");

  const auto shift = [&](const char* name, const ElementwiseStub& stub, const char* symbol,
                         int line = __builtin_LINE()) {
    const Elementwise elementwise{stub, 2, Common, Integers};
    const Form scalar{"Tensor_Scalar", "Tensor_Scalar", "Tensor_Scalar_out", f.scalar.arguments};
    v.define(name, f.tensor_out.no_in_place(), elementwise, line);
    for (const Form& form : {scalar, f.scalar_first}) v.wrap(name, form, f.tensor_out, line);
    v.define(name, f.tensor_out.only_in_place(), elementwise, line);
    for (const Form& form : {f.tensor_out, f.scalar}) v.define(symbol, form, elementwise, line);
  };
  shift("bitwise_left_shift", lshift_stub, "__lshift__");
  shift("bitwise_right_shift", rshift_stub, "__rshift__");

  m.composite(
      "isclose(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, "
      "bool equal_nan=False) -> Tensor",
      isclose);
  m.any_device(
      "allclose(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, "
      "bool equal_nan=False) -> bool",
      allclose);
  m.structured("equal(Tensor self, Tensor other) -> bool", equal);
}

}  // namespace pyinterp
