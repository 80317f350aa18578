// Functions of one operand.
#include <limits>
#include <numbers>

#include "kernels/aten.h"
#include "kernels/ops/complex/complex.h"
#include "kernels/ops/pointwise/variants.h"

namespace pyinterp {
namespace {

using enum Promotion;
using enum Accepts;

void check_neg(const TensorIterator& iter) {
  PYINTERP_CHECK_AS(NotImplemented, iter.common_dtype() != DType::Bool,
                    "cannot negate a bool tensor; use `~` or logical_not() to invert a mask");
}

void check_bool_output(const TensorIterator& iter) {
  PYINTERP_CHECK(iter.dtype() == DType::Bool, "expected out to be bool, but it is ", iter.dtype());
}

Tensor abs(const Tensor* out, Args args) {
  const Tensor& self = args[0].to_tensor();
  if (!is_complex(self.dtype())) return Elementwise{abs_stub, 1, Common, Numbers}(out, args);
  PYINTERP_CHECK(!out || !out->is_same(self), "a complex tensor cannot hold its own magnitudes");
  const Value parts[] = {real_part(self), imag_part(self)};
  return Elementwise{hypot_stub, 2}(out, parts);
}

void check_sign(const TensorIterator& iter) {
  PYINTERP_CHECK_AS(NotImplemented, !is_complex(iter.common_dtype()),
                    "not implemented for complex64; use sgn()");
}

Tensor round_decimals(const Tensor* out, Args args) {
  return Elementwise{args[1].to_int() == 0 ? round_stub : round_decimals_stub, 1, Common, Floats}(
      out, args);
}

Tensor logit(const Tensor* out, Args args) {
  const Value filled[] = {args[0].borrowed(), args[1].is_none() ? -1.0 : args[1].to_double()};
  return Elementwise{logit_stub, 1, Floating}(out, filled);
}

double largest_finite(DType dtype) {
  return dtype == DType::Float16    ? 65504
         : dtype == DType::BFloat16 ? 0x1.fep127
         : dtype == DType::Float32  ? std::numeric_limits<float>::max()
                                    : std::numeric_limits<double>::max();
}

Tensor nan_to_num(const Tensor* out, Args args) {
  const double largest = largest_finite(args[0].to_tensor().dtype());
  Value filled[] = {args[0].borrowed(), 0.0, largest, -largest};
  for (size_t i = 1; i < args.size(); ++i) {
    if (!args[i].is_none()) filled[i] = args[i].to_double();
  }
  return Elementwise{nan_to_num_stub, 1}(out, filled);
}

Tensor scale(const Tensor* out, const Value& self, double factor) {
  const Tensor number = Tensor::wrap_number(factor);
  return out ? aten::mul_out(self, number, *out) : aten::mul(self, number);
}
Tensor deg2rad(const Tensor* out, Args args) { return scale(out, args[0], std::numbers::pi / 180); }
Tensor rad2deg(const Tensor* out, Args args) { return scale(out, args[0], 180 / std::numbers::pi); }

Tensor isfinite(const Tensor& self) {
  if (is_complex(self.dtype()))
    return aten::mul(aten::isfinite(aten::real(self)), aten::isfinite(aten::imag(self)));
  if (!is_floating(self.dtype())) return aten::ones_like(self, DType::Bool);
  const Tensor bounded = aten::ne(aten::abs(self), std::numeric_limits<double>::infinity());
  return aten::mul(aten::eq(self, self), bounded);
}

Tensor positive(const Tensor& self) {
  PYINTERP_CHECK(self.dtype() != DType::Bool, "the `+` operator is not supported on a bool tensor");
  return self;
}

}  // namespace

PYINTERP_BUILTINS(m) {
  const Form unary = Forms().unary, pure = unary.no_in_place();
  Variants v(m);

  v.define("abs", unary, abs);
  v.define("neg", unary, {neg_stub, 1, Common, Any, check_neg});
  v.define("sign", unary, {sign_stub, 1, Common, Any, check_sign});
  v.define("sgn", unary, {sign_stub, 1});
  v.define("ceil", unary, {ceil_stub, 1, Common, Numbers});
  v.define("floor", unary, {floor_stub, 1, Common, Numbers});
  v.define("trunc", unary, {trunc_stub, 1, Common, Numbers});
  v.define("round", unary, {round_stub, 1, Common, Numbers});
  v.define("round", {"decimals", "decimals", "decimals_out", "Tensor self, *, int decimals"},
           round_decimals);
  v.define("frac", unary, {frac_stub, 1, Common, Floats});

  // clang-format off
  const std::pair<const char*, const ElementwiseStub&> real_functions[] = {
      {"reciprocal", reciprocal_stub}, {"sqrt", sqrt_stub}, {"rsqrt", rsqrt_stub},
      {"exp", exp_stub}, {"exp2", exp2_stub}, {"expm1", expm1_stub},
      {"log", log_stub}, {"log2", log2_stub}, {"log10", log10_stub}, {"log1p", log1p_stub},
      {"sin", sin_stub}, {"cos", cos_stub}, {"tan", tan_stub}, {"sinc", sinc_stub},
      {"asin", asin_stub}, {"acos", acos_stub}, {"atan", atan_stub},
      {"sinh", sinh_stub}, {"cosh", cosh_stub}, {"tanh", tanh_stub},
      {"asinh", asinh_stub}, {"acosh", acosh_stub}, {"atanh", atanh_stub},
      {"erf", erf_stub}, {"erfc", erfc_stub}, {"erfinv", erfinv_stub}, {"lgamma", lgamma_stub},
      {"sigmoid", sigmoid_stub},
  };
  // clang-format on
  for (const auto& [name, stub] : real_functions) v.define(name, unary, {stub, 1, Floating});
  v.define("logit", unary.with("float? eps=None"), logit);
  v.define("deg2rad", unary, deg2rad);
  v.define("rad2deg", unary, rad2deg);

  v.define("isnan", pure, {isnan_stub, 1, Predicate, Any, check_bool_output});
  v.define("isinf", pure, {isinf_stub, 1, Predicate, Any, check_bool_output});
  v.define("isposinf", pure, {isposinf_stub, 1, Predicate, Any, check_bool_output});
  v.define("isneginf", pure, {isneginf_stub, 1, Predicate, Any, check_bool_output});
  v.define("signbit", pure, {signbit_stub, 1, Predicate, Any, check_bool_output});
  m.composite("isfinite(Tensor self) -> Tensor", isfinite);
  v.define("nan_to_num", unary.with("float? nan=None, float? posinf=None, float? neginf=None"),
           nan_to_num);

  m.composite("positive(Tensor(a) self) -> Tensor(a)", positive);
  m.composite("square(Tensor self) -> Tensor",
              [](const Tensor& self) { return aten::pow_tensor_scalar(self, 2); });
  m.composite("square_(Tensor(a!) self) -> Tensor(a!)",
              [](const Tensor& self) { return aten::pow_(self, 2); });
  m.composite("square.out(Tensor self, *, Tensor(a!) out) -> Tensor(a!)",
              [](const Tensor& self, const Tensor& out) {
                return aten::pow_tensor_scalar_out(self, 2, out);
              });

  v.alias("absolute", "abs", unary);
  v.alias("negative", "neg", unary);
  v.alias("fix", "trunc", unary);
  for (const char* name : {"sin", "cos", "tan", "sinh", "cosh", "tanh"})
    v.alias(concat("arc", name), concat("a", name), unary);
  for (const char* name : {"erf", "erfc", "erfinv", "exp2", "expm1", "log1p", "sinc"})
    v.alias(concat("special_", name), name, pure);
  v.alias("special_expit", "sigmoid", pure);
}

}  // namespace pyinterp
