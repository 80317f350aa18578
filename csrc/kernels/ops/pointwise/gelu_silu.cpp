// gelu and silu.
#include "kernels/iterator/chunks.h"
#include "kernels/ops/nn_common.h"

namespace pyinterp::nn {
namespace {

Tensor activate(Activation activation, const Tensor& self, const Tensor* out) {
  check_floating(self);
  if (out) check_alike(self, *out, "out");
  const Tensor* inputs[] = {&self};
  TensorIterator iter(out, inputs, Promotion::Common);
  const struct Context {
    DType dtype;
    Activation activation;
  } context{real_dtype(self.dtype()), activation};
  const auto loop = [](char* const* data, int64_t count, const void* erased) {
    const auto* with = static_cast<const Context*>(erased);
    activate_stub(Device::CPU, with->dtype, with->activation, data[1], data[0], count);
  };
  if (!self.is_meta()) run_loop(iter, {loop, &context, {context.dtype, context.dtype}});
  return iter.take_output();
}

Activation gelu_kind(std::string_view approximate) {
  PYINTERP_CHECK(approximate == "none" || approximate == "tanh",
                 "approximate must be \"none\" or \"tanh\", got \"", approximate, "\"");
  return approximate == "none" ? Activation::Gelu : Activation::GeluTanh;
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.kernel("gelu(Tensor self, *, str approximate=\"none\") -> Tensor",
           [](const Tensor& self, std::string_view approximate) {
             return activate(gelu_kind(approximate), self, nullptr);
           });
  m.kernel("gelu.out(Tensor self, *, str approximate=\"none\", Tensor(a!) out) -> Tensor(a!)",
           [](const Tensor& self, std::string_view approximate, const Tensor& out) {
             return activate(gelu_kind(approximate), self, &out);
           });
  m.kernel("gelu_(Tensor(a!) self, *, str approximate=\"none\") -> Tensor(a!)",
           [](const Tensor& self, std::string_view approximate) {
             return activate(gelu_kind(approximate), self, &self);
           });
  m.kernel("silu(Tensor self) -> Tensor",
           [](const Tensor& self) { return activate(Activation::Silu, self, nullptr); });
  m.kernel("silu_(Tensor(a!) self) -> Tensor(a!)",
           [](const Tensor& self) { return activate(Activation::Silu, self, &self); });
}

}  // namespace pyinterp::nn
