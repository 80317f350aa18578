// softmax and log_softmax.
#include "kernels/nn/calls.h"
#include "kernels/nn/common.h"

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

Tensor safe_softmax(const Tensor& self, int64_t dim, std::optional<DType> dtype) {
  return softmax_along(Softmax::Kind::Safe, cast(self, dtype.value_or(self.dtype())), dim);
}

const Op plain_softmax("aten::_softmax"), log_softmax("aten::_log_softmax");

template <const Op& Inner>
Tensor softmax(const Tensor& self, int64_t dim, std::optional<DType> dtype) {
  return Inner(dtype ? aten::to_dtype(self, *dtype) : self, dim, false);
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.kernel("_softmax(Tensor self, int dim, bool half_to_float) -> Tensor",
           softmax_kernel<Softmax::Kind::Plain>);
  m.kernel("_log_softmax(Tensor self, int dim, bool half_to_float) -> Tensor",
           softmax_kernel<Softmax::Kind::Log>);
  m.kernel("_safe_softmax(Tensor self, int dim, ScalarType? dtype=None) -> Tensor", safe_softmax);
  m.composite("softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
              softmax<plain_softmax>);
  m.composite("log_softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
              softmax<log_softmax>);
}

}  // namespace pyinterp::nn
