// Activation functions, apart from those that have kernels under nn/.
#include "kernels/aten.h"
#include "kernels/ops/pointwise/variants.h"

namespace pyinterp {
namespace {

using enum Promotion;
using enum Accepts;

void check_relu(const TensorIterator& iter) {
  PYINTERP_CHECK(iter.common_dtype() != DType::Bool, "bool inputs are not supported");
}

void check_threshold(const TensorIterator& iter) {
  for (const Value& parameter : iter.parameters())
    parameter.to_scalar().check_fits(iter.common_dtype());
}

void check_softshrink(const TensorIterator& iter) {
  const double lambda = iter.parameters()[0].to_double();
  PYINTERP_CHECK(lambda >= 0, "lambd must not be negative, but is ", lambda);
}

constexpr double kSeluAlpha = 1.6732632423543772, kSeluScale = 1.0507009873554805;

Tensor celu(const Tensor* out, Args args) {
  const double alpha = args[1].to_double();
  PYINTERP_CHECK(alpha != 0, "alpha must not be 0");
  if (!out) return aten::elu(args[0], alpha, 1.0, 1 / alpha);
  if (out->is_same(args[0].to_tensor())) return aten::elu_(*out, alpha, 1.0, 1 / alpha);
  return aten::elu_out(args[0], alpha, 1.0, 1 / alpha, *out);
}

Tensor prelu(const Tensor& self, const Tensor& weight) {
  PYINTERP_CHECK(self.dtype() == weight.dtype(), "expected one dtype, but got ", self.dtype(),
                 " and ", weight.dtype());
  PYINTERP_CHECK(weight.dim() <= 1, "expected a 0-d or 1-d weight, but got shape ", weight.shape());
  const int64_t channels = self.dim() > 1 ? self.size(1) : 1;
  PYINTERP_CHECK(weight.numel() == 1 || weight.numel() == channels, "expected 1 or ", channels,
                 " weights, one for each channel, but got ", weight.numel());
  if (self.dim() == weight.dim()) return aten::_prelu_kernel(self, weight);
  Dims shape(self.dim(), 1);
  if (self.dim() > 1) shape[1] = weight.numel();
  return aten::_prelu_kernel(self, aten::reshape(weight, shape));
}

Tensor glu(const Tensor* out, Args args) {
  const Tensor& self = args[0].to_tensor();
  PYINTERP_CHECK(self.dim() > 0, "0-d tensors are not supported");
  const int64_t dim = wrap_dim(args[1].to_int(), self.dim());
  PYINTERP_CHECK(self.size(dim) % 2 == 0, "dimension ", dim, " must be even to be halved, but is ",
                 self.size(dim));
  Dims shape = self.shape();
  shape[dim] /= 2;
  const auto half = [&](int64_t which) {
    return self.as_strided(shape, self.strides(),
                           self.storage_offset() + which * shape[dim] * self.stride(dim));
  };
  const Value gate[] = {half(1)};
  const Value factors[] = {half(0), Elementwise{sigmoid_stub, 1, Common, Floats}(nullptr, gate)};
  return Elementwise{mul_stub, 2}(out, factors);
}

/// The second result is ATen's scratch space for the gradient: exp(-|x|).
std::tuple<Tensor, Tensor> log_sigmoid_forward(const Value& self) {
  Tensor result = Elementwise{log_sigmoid_stub, 1, Common, Floats}(nullptr, {&self, 1});
  const Value buffer = Elementwise{abs_stub, 1}(nullptr, {&self, 1});
  Elementwise{neg_stub, 1}(&buffer.to_tensor(), {&buffer, 1});
  return {result, Elementwise{exp_stub, 1}(&buffer.to_tensor(), {&buffer, 1})};
}

Tensor log_sigmoid(const Tensor& self) {
  return std::get<0>(aten::log_sigmoid_forward.call<std::tuple<Tensor, Tensor>>(self));
}

}  // namespace

PYINTERP_BUILTINS(m) {
  const Form unary = Forms().unary, pure = unary.no_in_place();
  Variants v(m);

  v.define("relu", unary, {relu_stub, 1, Common, Any, check_relu});
  v.define("leaky_relu", unary.with("Scalar negative_slope=0.01"),
           {leaky_relu_stub, 1, Common, Floats});
  v.define("elu", unary.with("Scalar alpha=1, Scalar scale=1, Scalar input_scale=1"),
           {elu_stub, 1, Common, Floats});
  v.define("celu", unary.with("Scalar alpha=1.0"), celu);
  v.define("softplus", pure.with("Scalar beta=1, Scalar threshold=20"),
           {softplus_stub, 1, Common, Floats});
  v.define("hardsigmoid", unary, {hardsigmoid_stub, 1, Common, Floats});
  v.define("hardswish", unary, {hardswish_stub, 1, Common, Floats});
  v.define("mish", unary, {mish_stub, 1, Common, Floats});
  v.define("threshold", unary.with("Scalar threshold, Scalar value"),
           {threshold_stub, 1, Common, Numbers, check_threshold});
  v.define("hardshrink", pure.with("Scalar lambd=0.5"), {hardshrink_stub, 1, Common, Floats});
  v.define("softshrink", pure.with("Scalar lambd=0.5"),
           {softshrink_stub, 1, Common, Floats, check_softshrink});
  v.define("glu", pure.with("int dim=-1"), glu);
  v.define("_prelu_kernel", pure.no_out().with("Tensor weight"), {prelu_stub, 2, Common, Floats});
  m.composite("prelu(Tensor self, Tensor weight) -> Tensor", prelu);
  m.structured("log_sigmoid_forward(Tensor self) -> (Tensor output, Tensor buffer)",
               log_sigmoid_forward);
  m.composite("log_sigmoid(Tensor self) -> Tensor", log_sigmoid);

  m.composite("relu6(Tensor self) -> Tensor",
              [](const Tensor& x) { return aten::hardtanh(x, 0, 6); });
  m.composite("relu6_(Tensor(a!) self) -> Tensor(a!)",
              [](const Tensor& x) { return aten::hardtanh_(x, 0, 6); });
  m.composite("selu(Tensor self) -> Tensor",
              [](const Tensor& x) { return aten::elu(x, kSeluAlpha, kSeluScale); });
  m.composite("selu_(Tensor(a!) self) -> Tensor(a!)",
              [](const Tensor& x) { return aten::elu_(x, kSeluAlpha, kSeluScale); });
}

}  // namespace pyinterp
