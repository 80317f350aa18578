// Arithmetic on two or three operands.
#include "kernels/aten.h"
#include "kernels/ops/pointwise/variants.h"

namespace pyinterp {
namespace {

using enum Promotion;
using enum Accepts;

void check_alpha(const TensorIterator& iter) {
  if (is_complex(iter.common_dtype())) return;
  const Scalar alpha = iter.parameters()[0].to_scalar();
  if (alpha.dtype() == DType::Int64 && alpha.to<int64_t>() == 1) return;
  const DType dtype = iter.common_dtype();
  PYINTERP_CHECK(alpha.dtype() != DType::Bool || dtype == DType::Bool,
                 "a bool alpha needs a bool result, not ", dtype);
  PYINTERP_CHECK(is_floating(dtype) || !alpha.is_floating(), "alpha must not be a float for ",
                 dtype, " tensors");
  alpha.check_fits(dtype);
}

void check_sub(const TensorIterator& iter) {
  PYINTERP_CHECK_AS(NotImplemented, iter.dtype(1) != DType::Bool && iter.dtype(2) != DType::Bool,
                    "cannot subtract with a bool operand; use `^` or logical_xor() for a ",
                    "difference, and `~` or logical_not() to invert a mask");
  check_alpha(iter);
}

Tensor rsub(const Tensor* out, Args args) {
  return out ? aten::sub_out(args[1], args[0], args[2], *out)
             : aten::sub(args[1], args[0], args[2]);
}

const Elementwise true_division{div_true_stub, 2, Floating};
const Elementwise floor_division{div_floor_stub, 2, Common, Numbers};

Tensor div_with_mode(const Tensor* out, Args args) {
  if (args[2].is_none()) return true_division(out, args);
  const std::string_view mode = args[2].to_string();
  if (mode == "floor") return floor_division(out, args);
  PYINTERP_CHECK(mode == "trunc", "expected rounding_mode to be None, 'trunc' or 'floor', not '",
                 mode, "'");
  return Elementwise{div_trunc_stub, 2, Common, Numbers}(out, args);
}

Tensor pow_tensor_scalar(const Tensor* out, Args args) {
  const Tensor& self = args[0].to_tensor();
  if (is_complex(self.dtype()) || args[1].is_tensor()) return Elementwise{pow_stub, 2}(out, args);
  const Scalar exponent = args[1].to_scalar();
  PYINTERP_CHECK(is_floating(self.dtype()) || exponent.is_floating() || exponent.to<int64_t>() >= 0,
                 "integers to negative integer powers are not allowed");
  // A few powers are products or roots, which are faster, and differ from pow() at -0 and -inf.
  const double power = exponent.to<double>();
  if (is_floating(self.dtype()) && (!out || out->dtype() == self.dtype())) {
    if (power == 0.5) return Elementwise{sqrt_stub, 1}(out, args);
    if (power == -0.5) return Elementwise{rsqrt_stub, 1}(out, args);
    if (power == -1) return Elementwise{reciprocal_stub, 1}(out, args);
    if (power == 2 || power == 3 || power == -2)
      return Elementwise{pow_tensor_scalar_stub, 1}(out, args);
  }
  return Elementwise{pow_stub, 2}(out, args);
}

void check_lerp(const TensorIterator& iter) {
  PYINTERP_CHECK(iter.dtype(2) == iter.dtype(1), "expected dtype ", iter.dtype(1),
                 " for `end`, but got ", iter.dtype(2));
  PYINTERP_CHECK(iter.input(2).dim() == 0 || iter.dtype(3) == iter.dtype(1), "expected dtype ",
                 iter.dtype(1), " for `weight`, but got ", iter.dtype(3));
  check_accepts(Floats, iter.dtype(1));
}

void check_value(const TensorIterator& iter) {
  const DType dtype = iter.common_dtype();
  iter.parameters()[0].to_scalar().check_fits(is_floating(dtype) ? DType::Float64 : dtype);
}

void check_addcdiv(const TensorIterator& iter) {
  PYINTERP_CHECK(is_floating(iter.dtype(2)) || is_floating(iter.dtype(3)),
                 "integer division is not supported; make tensor1 or tensor2 a float");
}

}  // namespace

PYINTERP_BUILTINS(m) {
  const Forms f;
  Variants v(m);

  const Form tensor_alpha = f.tensor.with("*, Scalar alpha=1");
  const Form scalar_alpha = f.scalar.with("Scalar alpha=1");
  v.define("add", tensor_alpha, {add_stub, 2, Common, Any, check_alpha});
  v.wrap("add", scalar_alpha, f.tensor);
  v.define("sub", tensor_alpha, {sub_stub, 2, Common, Any, check_sub});
  v.wrap("sub", scalar_alpha, f.tensor);
  v.define("rsub", f.tensor_out.with("*, Scalar alpha=1").no_in_place(), rsub);
  v.wrap("rsub", scalar_alpha.no_in_place(), f.tensor_out);
  v.define("mul", f.tensor, {mul_stub, 2});
  v.wrap("mul", f.scalar, f.tensor);

  const char* mode = "*, str? rounding_mode";
  const Form tensor_mode =
      Form{"Tensor_mode", "Tensor_mode", "out_mode", f.tensor.arguments}.with(mode);
  const Form scalar_mode =
      Form{"Scalar_mode", "Scalar_mode", "Scalar_mode_out", f.scalar.arguments}.with(mode);
  v.define("div", f.tensor, true_division);
  v.wrap("div", f.scalar.no_in_place(), f.tensor);
  v.define("div", tensor_mode, div_with_mode);
  v.wrap("div", f.scalar.only_in_place(), f.tensor);
  v.wrap("div", scalar_mode, tensor_mode);
  const Form floor_form{"", "Tensor", "out", f.tensor.arguments};
  v.define("floor_divide", floor_form, floor_division);
  v.wrap("floor_divide", f.scalar, floor_form);
  v.define("remainder", f.tensor_out, {remainder_stub, 2, Common, Numbers});
  v.wrap("remainder", f.scalar, f.tensor_out);
  v.wrap("remainder", f.scalar_first, f.tensor_out);
  v.define("fmod", f.tensor_out, {fmod_stub, 2, Common, Numbers});
  v.wrap("fmod", f.scalar, f.tensor_out);
  v.define("gcd", f.binary, {gcd_stub, 2, Common, Integers});
  v.define("lcm", f.binary, {lcm_stub, 2, Common, Integers});

  const Form pow_tensor{"Tensor_Tensor", "Tensor", "Tensor_Tensor_out",
                        "Tensor self, Tensor exponent"};
  const Elementwise pow{pow_stub, 2, Common, Numbers};
  v.define("pow", pow_tensor.no_in_place(), pow);
  v.define("pow", {"Tensor_Scalar", "Scalar", "Tensor_Scalar_out", "Tensor self, Scalar exponent"},
           pow_tensor_scalar);
  v.define("pow", {"Scalar", nullptr, "Scalar_out", "Scalar self, Tensor exponent"}, {pow_stub, 2});
  v.define("pow", pow_tensor.only_in_place(), pow);

  v.define("atan2", f.binary, {atan2_stub, 2, Floating});
  v.define("hypot", f.binary, {hypot_stub, 2, Common, Floats});
  v.define("nextafter", f.binary, {nextafter_stub, 2, Common, Floats});
  v.define("logaddexp", f.binary.no_in_place(), {logaddexp_stub, 2, Common, Floats});
  v.define("copysign", f.tensor, {copysign_stub, 2, Floating});
  v.wrap("copysign", f.scalar, f.tensor);
  const Form xlogy{"Tensor", "Tensor", "OutTensor", f.tensor.arguments};
  v.define("xlogy", xlogy, {xlogy_stub, 2, Floating});
  v.wrap("xlogy", {"Scalar_Other", "Scalar_Other", "OutScalar_Other", f.scalar.arguments}, xlogy);
  v.wrap("xlogy", {"Scalar_Self", nullptr, "OutScalar_Self", f.scalar_first.arguments}, xlogy);

  const Elementwise lerp{lerp_stub, 3, Common, Floats, check_lerp};
  v.define("lerp", f.scalar.taking("Tensor self, Tensor end, Scalar weight"), lerp);
  v.define("lerp", f.tensor_out.taking("Tensor self, Tensor end, Tensor weight"), lerp);
  const Form scaled = f.unary.with("Tensor tensor1, Tensor tensor2, *, Scalar value=1");
  v.define("addcmul", scaled, {addcmul_stub, 3, Common, Numbers, check_value});
  v.define("addcdiv", scaled, {addcdiv_stub, 3, Common, Floats, check_addcdiv});

  v.alias("subtract", "sub", tensor_alpha);
  v.alias("subtract", "sub", scalar_alpha.no_out());
  for (const Form& form : {f.tensor, f.scalar.no_out()}) {
    v.alias("multiply", "mul", form);
    v.alias("true_divide", "div", form);
  }
  for (const Form& form : {f.tensor, f.scalar.no_in_place().no_out(), tensor_mode,
                           scalar_mode.no_out(), f.scalar.only_in_place()})
    v.alias("divide", "div", form);
  v.alias("arctan2", "atan2", f.binary);
}

}  // namespace pyinterp
