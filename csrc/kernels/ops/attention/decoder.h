// What a decoder spells out in many nodes, each in one pass. As in kernels/ops/fused.h, a function
// returns an undefined tensor for operands that do not suit it, and the nodes then run one by one.
// They take plain CPU tensors of float32 or bfloat16.
#pragma once

#include "kernels/ops/attention/attention.h"

namespace pyinterp::nn {

/// `weight * (x * rsqrt(mean(x ** 2, -1) + eps)).to(dtype)` for a float32 `x`.
Tensor fused_rms_norm(const Tensor& x, double eps, DType dtype, OptionalTensor weight);

/// `x * cos + cat([-x[..., half:], x[..., :half]], -1) * sin` for a 4-D `x`.
Tensor fused_rotary(const Tensor& x, const Tensor& cos, const Tensor& sin, int64_t half);

/// scaled_dot_product_attention, where several heads of the query may share one of the key and
/// value. The mask may be bool.
Tensor fused_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                       OptionalTensor mask, bool causal, std::optional<double> scale,
                       const CommonKeys& common);

}  // namespace pyinterp::nn
