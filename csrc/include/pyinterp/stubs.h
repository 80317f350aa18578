// The inner loops of the elementwise operators. A backend reuses an operator, with its overloads,
// checks and broadcasting, by giving only the loop:
//
//   void abs_kernel(pyinterp::TensorIterator& iter) { iter.for_each(...); }
//   REGISTER_PRIVATEUSE1_DISPATCH(abs_stub, &abs_kernel);
#pragma once

#include "pyinterp/dispatch_stub.h"
#include "pyinterp/tensor_iterator.h"

/// Each X(name) is a `name_stub`. Inputs and parameters are in the order of the operator's schema.
// clang-format off
#define PYINTERP_FOR_EACH_STUB(X)                                                                \
  /* One input. */                                                                               \
  X(abs) X(neg) X(sign) X(signbit) X(ceil) X(floor) X(trunc) X(round) X(frac) X(reciprocal)      \
  X(sqrt) X(rsqrt) X(exp) X(exp2) X(expm1) X(log) X(log2) X(log10) X(log1p) X(sin) X(cos)        \
  X(tan) X(asin) X(acos) X(atan) X(sinh) X(cosh) X(tanh) X(asinh) X(acosh) X(atanh) X(erf)       \
  X(erfc) X(erfinv) X(lgamma) X(sinc) X(isnan) X(isinf) X(isposinf) X(isneginf) X(logical_not)   \
  X(bitwise_not) X(relu) X(sigmoid) X(log_sigmoid) X(hardsigmoid) X(hardswish) X(mish)           \
  /* Two inputs. */                                                                              \
  X(mul) X(div_true) X(div_trunc) X(div_floor) X(remainder) X(fmod) X(pow) X(atan2) X(hypot)     \
  X(copysign) X(nextafter) X(logaddexp) X(xlogy) X(gcd) X(lcm) X(maximum) X(minimum) X(fmax)     \
  X(fmin) X(eq) X(ne) X(lt) X(le) X(gt) X(ge) X(logical_and) X(logical_or) X(logical_xor)        \
  X(bitwise_and) X(bitwise_or) X(bitwise_xor) X(lshift) X(rshift) X(prelu)                       \
  /* Three inputs. */                                                                            \
  X(where) X(clamp) X(lerp)                                                                      \
  /* With parameters. */                                                                         \
  X(add) X(sub) X(addcmul) X(addcdiv) X(pow_tensor_scalar) X(round_decimals) X(logit)            \
  X(nan_to_num) X(leaky_relu) X(elu) X(softplus) X(threshold) X(hardshrink) X(softshrink)
// clang-format on

namespace pyinterp {

using ElementwiseStub = DispatchStub<void(TensorIterator&)>;

#define PYINTERP_DECLARE_STUB(name) DECLARE_DISPATCH(void(TensorIterator&), name##_stub);
PYINTERP_FOR_EACH_STUB(PYINTERP_DECLARE_STUB)
#undef PYINTERP_DECLARE_STUB

}  // namespace pyinterp
