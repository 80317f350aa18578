// The attention kernel: for each head, a block of queries at a time goes through both products.
#include "kernels/ops/attention/attention.h"

#include <algorithm>
#include <cmath>

#include "kernels/iterator/layout.h"

namespace pyinterp::nn {
namespace {

/// The mask as (batch, heads, queries, keys) numbers to add, with strides of 0 where it repeats.
Tensor additive_mask(const Tensor& mask, IntSpan full_shape, DType dtype) {
  Dims shape(4, 1), strides(4, 0);
  for (int64_t i = 1; i <= mask.dim(); ++i) {
    if (mask.size(-i) == 1 || mask.stride(-i) == 0) continue;
    shape[4 - i] = mask.size(-i);
    strides[4 - i] = mask.stride(-i);
  }
  shape.back() = full_shape.back();
  const Tensor numbers = contiguous(mask.as_strided(shape, strides, mask.storage_offset()), dtype);
  for (int i = 0; i < 4; ++i) strides[i] = shape[i] == 1 ? 0 : numbers.stride(i);
  return numbers.as_strided(full_shape, strides, numbers.storage_offset());
}

int64_t row_offset(const Tensor& tensor, int64_t batch, int64_t head, int64_t row) {
  const IntSpan strides = tensor.strides();
  return batch * strides[0] + head * strides[1] + row * strides[2];
}

/// All tensors have the dtype of `out`, whose last stride is 1.
void attend(const Tensor& out, const Tensor& log_sums, const Tensor& q, const Tensor& k,
            const Tensor& v, OptionalTensor any_mask, bool causal, double scale) {
  const DType dtype = out.dtype();
  const int64_t heads = q.size(1), queries = q.size(2), keys = k.size(2), features = q.size(3);
  const Tensor mask =
      any_mask ? additive_mask(*any_mask, Dims{q.size(0), heads, queries, keys}, dtype) : Tensor();
  const ReleaseGil unlocked(product({q.numel(), keys}) / 4);

  // A block's scores stay in L2. Small causal blocks skip most of the hidden triangle.
  const int64_t stride = round_up(keys, 16) | 16;  // An odd multiple spreads over the cache's sets.
  const int64_t block =
      std::min(queries, std::clamp<int64_t>((1 << 16) / stride / 24 * 24, 24, causal ? 48 : 144));
  const Scratch scores(product({block, stride, item_size(dtype)}));
  Gemm compare{.dtype = dtype, .m = 0, .n = keys, .k = features, .alpha = scale};
  Gemm combine{.dtype = dtype, .m = 0, .n = features, .k = keys, .a = {scores.data(), stride, 1}};
  compare.c = scores.data();
  compare.c_stride = stride;
  combine.c_stride = out.stride(2);

  for (int64_t i = 0; i < q.size(0) * heads; ++i) {
    const int64_t batch = i / heads, head = i % heads;
    const auto head_of = [&](const Tensor& t) {
      return address(t, row_offset(t, batch, head / (heads / t.size(1)), 0));
    };
    compare.b = {{head_of(k), k.stride(3), k.stride(2)}, dtype};
    combine.b = {{head_of(v), v.stride(2), v.stride(3)}, dtype};
    for (int64_t row = 0; row < queries; row += block) {
      compare.m = combine.m = std::min(block, queries - row);
      compare.n = combine.k = causal ? std::min(keys, row + compare.m) : keys;
      compare.a = {address(q, row_offset(q, batch, head, row)), q.stride(2), q.stride(3)};
      gemm_stub(Device::CPU, compare);

      Softmax softmax{dtype,  Softmax::Kind::Safe, compare.m,    compare.n,
                      stride, scores.data(),       scores.data()};
      if (causal) softmax.causal_columns = row + 1;
      if (mask.defined()) {
        softmax.mask = address(mask, row_offset(mask, batch, head, row));
        softmax.mask_stride = mask.stride(2);
      }
      softmax.log_sums = output_address(log_sums, row_offset(log_sums, batch, head, row));
      softmax.log_sum_stride = log_sums.stride(2);
      softmax_stub(Device::CPU, softmax);

      combine.c = output_address(out, row_offset(out, batch, head, row));
      gemm_stub(Device::CPU, combine);
    }
  }
}

std::tuple<Tensor, Tensor> flash_attention(const Tensor& query, const Tensor& key,
                                           const Tensor& value, double dropout, bool causal,
                                           OptionalTensor mask, std::optional<double> scale) {
  check_attention_dtypes(query, key, value, mask);
  PYINTERP_CHECK(!mask || mask->dtype() != DType::Bool, "attn_mask must not be bool here");
  PYINTERP_CHECK(dropout == 0, "dropout_p must be 0, got ", dropout);
  const char* obstacle = attention_obstacle(query, key, value, mask, true);
  PYINTERP_CHECK(!obstacle, obstacle, ": got query ", query.shape(), ", key ", key.shape(),
                 " and value ", value.shape());

  const DType dtype = real_dtype(query.dtype());
  Dims strides = preserved_strides(query);
  if (strides.back() != 1) strides = contiguous_strides(query.shape());
  const Tensor out = Tensor::empty_strided(query.shape(), strides, dtype, query.device());
  const Tensor log_sums = moved_dim(
      Tensor::empty(Dims{query.size(0), query.size(2), query.size(1)}, dtype, query.device()), 1,
      2);
  if (!out.is_meta()) {
    attend(out, log_sums, cast(query, dtype), cast(key, dtype), cast(value, dtype), mask, causal,
           attention_scale(query, scale));
  }
  return {cast(out, query.dtype()), log_sums};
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
