#include "kernels/ops/attention/decoder.h"

#include <algorithm>

#include "kernels/copy.h"
#include "kernels/decoder_loops.h"
#include "kernels/iterator/layout.h"

namespace pyinterp::nn {

DEFINE_DISPATCH(rms_norm_stub);
DEFINE_DISPATCH(rotary_stub);

namespace {

bool is_plain(const Tensor& tensor) { return tensor.device() == Device::CPU && !tensor.subclass(); }

/// Whether the loops can read it as rows of adjacent elements of `dtype`.
bool has_rows_of(const Tensor& tensor, DType dtype) {
  const bool supported = dtype == DType::Float32 || dtype == DType::BFloat16;
  if (!supported || tensor.dtype() != dtype || !is_plain(tensor)) return false;
  return tensor.dim() > 0 && tensor.numel() > 0 && tensor.stride(-1) == 1;
}

/// The strides of `tensor` once it is broadcast to four dimensions.
std::array<int64_t, 4> broadcast_strides(const Tensor& tensor) {
  std::array<int64_t, 4> strides{};
  for (int64_t i = 1; i <= tensor.dim(); ++i) {
    if (tensor.size(-i) != 1) strides[4 - i] = tensor.stride(-i);
  }
  return strides;
}

}  // namespace

Tensor fused_rms_norm(const Tensor& x, double eps, DType dtype, OptionalTensor weight) {
  if (!has_rows_of(x, DType::Float32)) return {};
  if (dtype != DType::Float32 && dtype != DType::BFloat16) return {};
  const int64_t columns = x.size(-1);
  if (weight && !(has_rows_of(*weight, dtype) && same_shape(weight->shape(), Dims{columns}))) {
    return {};
  }
  // Heads that were transposed or split off are contiguous for one token and not for many. Both
  // must take this loop, or the bits would depend on how a prompt was cut into steps.
  const bool is_contiguous = x.is_contiguous();
  const Tensor y = is_contiguous ? Tensor::empty(x.shape(), dtype)
                                 : Tensor::empty_strided(x.shape(), preserved_strides(x), dtype);
  if (y.stride(-1) != 1) return {};
  Tensor rows = x;  // in the order in which y has them
  if (!is_contiguous && !std::ranges::equal(x.strides(), y.strides())) {
    rows = Tensor::empty_strided(x.shape(), y.strides(), x.dtype());
    copy_into(rows, x);
  }
  rms_norm_stub(Device::CPU,
                {dtype, x.numel() / columns, columns, static_cast<float>(eps), rows.data<float>(),
                 weight ? weight->data() : nullptr, y.mutable_data()});
  return y;
}

Tensor fused_rotary(const Tensor& x, const Tensor& cos, const Tensor& sin, int64_t half) {
  const DType dtype = x.dtype();
  if (x.dim() != 4 || !has_rows_of(x, dtype)) return {};
  if (x.size(3) % 2 != 0 || x.size(3) / 2 != half) return {};
  for (const Tensor* factor : {&cos, &sin}) {
    if (!has_rows_of(*factor, dtype) || factor->size(-1) != x.size(3)) return {};
    if (!expands_to(factor->shape(), x.shape())) return {};
  }
  const Tensor y = Tensor::empty_strided(x.shape(), preserved_strides(x), dtype);
  if (y.stride(3) != 1) return {};
  const auto cos_strides = broadcast_strides(cos), sin_strides = broadcast_strides(sin);
  for (int64_t batch = 0; batch < x.size(0); ++batch) {
    for (int64_t head = 0; head < x.size(1); ++head) {
      const auto start = [&](IntSpan strides) { return batch * strides[0] + head * strides[1]; };
      rotary_stub(Device::CPU, {.dtype = dtype,
                                .rows = x.size(2),
                                .half = half,
                                .x = address(x, start(x.strides())),
                                .cos = address(cos, start(cos_strides)),
                                .sin = address(sin, start(sin_strides)),
                                .y = output_address(y, start(y.strides())),
                                .x_stride = x.stride(2),
                                .cos_stride = cos_strides[2],
                                .sin_stride = sin_strides[2],
                                .y_stride = y.stride(2)});
    }
  }
  return y;
}

Tensor fused_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                       OptionalTensor mask, bool causal, std::optional<double> scale,
                       const CommonKeys& common) {
  for (const Tensor* tensor : {&query, &key, &value}) {
    if (!has_rows_of(*tensor, query.dtype())) return {};
  }
  if (mask) {
    const bool usable = mask->dtype() == DType::Bool || mask->dtype() == query.dtype();
    if (!usable || !is_plain(*mask)) return {};
  }
  if (attention_obstacle(query, key, value, mask, true)) return {};
  return attend(query, key, value, mask, causal, attention_scale(query, scale), common).output;
}

}  // namespace pyinterp::nn
