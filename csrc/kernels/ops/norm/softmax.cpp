// softmax and log_softmax.
#include <algorithm>

#include "kernels/aten.h"
#include "kernels/inner_calls.h"
#include "kernels/ops/nn_common.h"

namespace pyinterp::nn {
namespace {

Tensor softmax_along(Softmax::Kind kind, const Tensor& self, int64_t dim) {
  dim = wrap_dim(dim, self.dim());
  check_floating(self);
  if (self.is_meta() || self.numel() == 0) {
    return Tensor::empty(self.shape(), self.dtype(), self.device());
  }
  const int64_t last = self.dim() - 1;
  if (dim < last) {
    const Tensor result = softmax_along(kind, moved_dim(self, dim, last), last);
    return contiguous(moved_dim(result, last, dim));
  }
  const Tensor x = contiguous(self, real_dtype(self.dtype()));
  const Tensor y = Tensor::empty(x.shape(), x.dtype());
  const int64_t columns = x.dim() ? x.size(-1) : 1;
  const ReleaseGil unlocked(x.numel());
  softmax_stub(Device::CPU, {x.dtype(), kind, x.numel() / columns, columns, columns, x.data(),
                             output_address(y)});
  return cast(y, self.dtype());
}

template <Softmax::Kind Kind>
Tensor softmax_kernel(const Tensor& self, int64_t dim, bool half_to_float) {
  PYINTERP_CHECK(!half_to_float, "half_to_float is not supported on the CPU");
  return softmax_along(Kind, self, dim);
}

template <const Op& Inner>
Tensor softmax(const Tensor& self, int64_t dim, std::optional<DType> dtype) {
  return Inner(dtype ? aten::to(self, *dtype) : self, dim, false);
}

/// Softmax with zeros for a row that is all -inf.
Tensor safe_softmax(const Tensor& self, int64_t dim, std::optional<DType> dtype) {
  static const auto& inner = *new auto(inner_calls_of("aten::_safe_softmax"));
  if (!dtype && all_plain_float32({self}) && std::ranges::all_of(inner, &Op::unobserved)) {
    return softmax_along(Softmax::Kind::Safe, self, dim);
  }
  const Tensor result = aten::softmax(self, dim, dtype),
               empty_rows = aten::all_dim(aten::isneginf(self), dim, true);
  return aten::where(
      empty_rows, aten::scalar_tensor(0.0, result.dtype(), std::nullopt, result.device()), result);
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.kernel("_softmax(Tensor self, int dim, bool half_to_float) -> Tensor",
           softmax_kernel<Softmax::Kind::Plain>);
  m.kernel("_log_softmax(Tensor self, int dim, bool half_to_float) -> Tensor",
           softmax_kernel<Softmax::Kind::Log>);
  m.any_device("_safe_softmax(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
               safe_softmax);
  m.composite("softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
              softmax<aten::_softmax>);
  m.composite("log_softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
              softmax<aten::_log_softmax>);
}

}  // namespace pyinterp::nn
