// scaled_dot_product_attention: the kernel where PyTorch would use its own, and otherwise the
// operators that spell the formula out.
#include <cmath>

#include "kernels/aten.h"
#include "kernels/ops/attention/attention.h"

namespace pyinterp::nn {
namespace {

using Pair = std::tuple<Tensor, Tensor>;

/// A mask to add: 0 where a bool mask is true, and -inf elsewhere.
Tensor additive(const Tensor& mask, DType dtype) {
  if (mask.dtype() != DType::Bool) return mask;
  const Tensor hidden = aten::scalar_tensor(-INFINITY, dtype, std::nullopt, mask.device());
  return aten::where(mask, aten::scalar_tensor(0.0, dtype, std::nullopt, mask.device()), hidden);
}

/// Repeats each head of a key or value for the query heads that share it.
Tensor repeat_heads(const Tensor& tensor, int64_t heads) {
  PYINTERP_CHECK(tensor.size(-3) > 0 && heads % tensor.size(-3) == 0, "the ", tensor.size(-3),
                 " heads of the key or value must divide the ", heads, " of the query");
  return aten::repeat_interleave_self_int(tensor, heads / tensor.size(-3), -3);
}

Pair attention_math(const Tensor& query, const Tensor& key, const Tensor& value,
                    OptionalTensor attn_mask, double dropout, bool causal,
                    OptionalTensor dropout_mask, std::optional<double> scale, bool grouped) {
  PYINTERP_CHECK(!causal || !attn_mask,
                 "attn_mask cannot be given with is_causal for these shapes");
  PYINTERP_CHECK_AS(NotImplemented, !dropout_mask, "dropout_mask is not supported");
  check_attention_dtypes(query, key, value, attn_mask);
  const DType dtype = real_dtype(query.dtype());
  Tensor q = aten::to(query, dtype), k = aten::to(key, dtype);
  Tensor v = aten::to(value, dtype), mask = attn_mask ? *attn_mask : Tensor();

  // Each operand takes half of the scale, so that neither overflows.
  const double factor = attention_scale(query, scale), root = std::sqrt(std::abs(factor));
  q = aten::mul_scalar(q, std::copysign(root, factor));
  if (causal) {
    const Tensor all =
        aten::ones(Dims{q.size(-2), k.size(-2)}, DType::Bool, std::nullopt, q.device());
    mask = additive(aten::tril(all), dtype);
  }
  if (grouped && (q.size(-3) != k.size(-3) || q.size(-3) != v.size(-3))) {
    k = repeat_heads(k, q.size(-3));
    v = repeat_heads(v, q.size(-3));
  }
  Tensor weights = aten::matmul(q, aten::mul_scalar(aten::transpose(k, -2, -1), root));
  if (mask.defined()) {
    PYINTERP_CHECK(expands_to(mask.shape(), weights.shape()), "attn_mask has shape ", mask.shape(),
                   ", which does not broadcast to the scores' ", weights.shape());
    weights = aten::add(weights, mask);
  }
  weights = aten::_safe_softmax(weights, -1);
  if (dropout > 0) weights = aten::dropout(weights, dropout, true);
  const Tensor narrow_weights = aten::to(weights, query.dtype());
  return {aten::to(aten::matmul(weights, v), query.dtype()), narrow_weights};
}

Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 OptionalTensor attn_mask, double dropout, bool causal, std::optional<double> scale,
                 bool grouped) {
  check_attention_dtypes(query, key, value, attn_mask);
  PYINTERP_CHECK(query.dim() >= 2 && key.dim() >= 2 && value.dim() >= 2 &&
                     query.size(-1) == key.size(-1) && key.size(-2) == value.size(-2),
                 "expected query (..., L, E), key (..., S, E) and value (..., S, V), got ",
                 query.shape(), ", ", key.shape(), " and ", value.shape());
  const Tensor mask = attn_mask ? additive(*attn_mask, query.dtype()) : Tensor();
  const bool takes_kernel = query.device() != Device::PrivateUse1 && dropout == 0 &&
                            query.stride(-1) == 1 && key.stride(-1) == 1 && value.stride(-1) == 1 &&
                            !attention_obstacle(query, key, value, mask, grouped);
  return std::get<0>(
      takes_kernel ? aten::_scaled_dot_product_flash_attention_for_cpu.call<Pair>(
                         query, key, value, dropout, causal, mask, scale)
                   : aten::_scaled_dot_product_attention_math.call<Pair>(
                         query, key, value, mask, dropout, causal, std::nullopt, scale, grouped));
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.composite(
      "scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? "
      "attn_mask=None, float dropout_p=0., bool is_causal=False, *, float? scale=None, bool "
      "enable_gqa=False) -> Tensor",
      attention);
  m.composite(
      "_scaled_dot_product_attention_math(Tensor query, Tensor key, Tensor value, Tensor? "
      "attn_mask=None, float dropout_p=0., bool is_causal=False, Tensor? dropout_mask=None, *, "
      "float? scale=None, bool enable_gqa=False) -> (Tensor, Tensor)",
      attention_math);
}

}  // namespace pyinterp::nn
