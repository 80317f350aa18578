// The operator in front of the attention kernel, and the checks of its arguments.
#include "kernels/ops/attention/attention.h"

#include <cmath>

namespace pyinterp::nn {
namespace {

std::tuple<Tensor, Tensor> flash_attention(const Tensor& query, const Tensor& key,
                                           const Tensor& value, double dropout, bool causal,
                                           OptionalTensor mask, std::optional<double> scale) {
  check_attention_dtypes(query, key, value, mask);
  PYINTERP_CHECK(!mask || mask->dtype() != DType::Bool, "attn_mask must not be bool here");
  PYINTERP_CHECK(dropout == 0, "dropout_p must be 0, got ", dropout);
  const char* obstacle = attention_obstacle(query, key, value, mask, true);
  PYINTERP_CHECK(!obstacle, obstacle, ": got query ", query.shape(), ", key ", key.shape(),
                 " and value ", value.shape());
  const Attended result = attend(query, key, value, mask, causal, attention_scale(query, scale));
  return {result.output, result.log_sums};
}

}  // namespace

const char* attention_obstacle(const Tensor& query, const Tensor& key, const Tensor& value,
                               OptionalTensor mask, bool grouped) {
  if (query.dim() != 4 || key.dim() != 4 || value.dim() != 4) {
    return "expected (batch, heads, tokens, features)";
  }
  if (query.numel() == 0 || key.numel() == 0) return "the operands must not be empty";
  if (!same_shape(key.shape(), value.shape())) return "the key and value must have one shape";
  if (query.size(0) != key.size(0)) return "the batch sizes must be equal";
  if (query.size(3) != key.size(3)) return "the feature sizes must be equal";
  if (grouped ? query.size(1) % key.size(1) != 0 : query.size(1) != key.size(1)) {
    return "the key's heads must divide the query's";
  }
  const Dims scores{query.size(0), query.size(1), query.size(2), key.size(2)};
  if (mask && ((mask->dim() != 2 && mask->dim() != 4) || !expands_to(mask->shape(), scores))) {
    return "attn_mask must be 2-D or 4-D, and broadcast to (batch, heads, queries, keys)";
  }
  return nullptr;
}

double attention_scale(const Tensor& query, std::optional<double> scale) {
  return scale.value_or(1 / std::sqrt(static_cast<double>(query.size(-1))));
}

void check_attention_dtypes(const Tensor& query, const Tensor& key, const Tensor& value,
                            OptionalTensor mask) {
  check_floating(query, "the query");
  check_alike(query, key, "the key");
  check_alike(query, value, "the value");
  check_device(query, mask, "attn_mask");
  PYINTERP_CHECK(!mask || mask->dtype() == DType::Bool || mask->dtype() == DType::Float32 ||
                     mask->dtype() == query.dtype(),
                 "attn_mask must be bool, float32 or ", query.dtype(), ", got ", mask->dtype());
}

PYINTERP_BUILTINS(m) {
  m.kernel(
      "_scaled_dot_product_flash_attention_for_cpu(Tensor query, Tensor key, Tensor value, float "
      "dropout_p=0., bool is_causal=False, *, Tensor? attn_mask=None, float? scale=None) -> "
      "(Tensor output, Tensor logsumexp)",
      flash_attention);
}

}  // namespace pyinterp::nn
