// The attention kernel. It cuts the work into blocks, which may go to different threads.
#include <algorithm>

#include "kernels/attention_loop.h"
#include "kernels/iterator/layout.h"
#include "kernels/ops/attention/attention.h"
#include "kernels/parallel.h"

namespace pyinterp::nn {

DEFINE_DISPATCH(attention_stub);

namespace {

/// About this many rows share each key that is read and transposed.
constexpr int64_t kBlockRows = 96;

Tensor with_adjacent_features(const Tensor& tensor, DType dtype) {
  return tensor.stride(-1) == 1 ? cast(tensor, dtype) : contiguous(tensor, dtype);
}

/// The mask as (batch, heads, queries, keys), with adjacent keys and a stride of 0 where it
/// repeats.
Tensor broadcast_mask(const Tensor& mask, IntSpan scores, DType dtype) {
  Dims shape(4, 1), strides(4, 0);
  for (int64_t i = 1; i <= mask.dim(); ++i) {
    if (mask.size(-i) == 1 || mask.stride(-i) == 0) continue;
    shape[4 - i] = mask.size(-i);
    strides[4 - i] = mask.stride(-i);
  }
  shape.back() = scores.back();
  const Tensor distinct =
      with_adjacent_features(mask.as_strided(shape, strides, mask.storage_offset()),
                             mask.dtype() == DType::Bool ? DType::Bool : dtype);
  for (int i = 0; i < 4; ++i) strides[i] = shape[i] == 1 ? 0 : distinct.stride(i);
  return distinct.as_strided(scores, strides, distinct.storage_offset());
}

void compute(const Tensor& query, const Tensor& key, const Tensor& value, OptionalTensor given_mask,
             bool causal, double scale, const CommonKeys& common, const Attended& result) {
  const DType dtype = result.output.dtype();
  const DType stored = key.dtype() == DType::BFloat16 ? DType::BFloat16 : dtype;
  const int64_t queries = query.size(2), keys = key.size(2), heads = key.size(1);
  const int64_t reading = product({16, key.numel(), item_size(stored)});
  const int64_t work = std::max(product({2, query.numel(), keys}), reading);
  const ReleaseGil unlocked(work / 8);

  const Tensor q = with_adjacent_features(query, dtype);
  const Tensor k = with_adjacent_features(key, stored), v = with_adjacent_features(value, stored);
  const Dims scores{q.size(0), q.size(1), queries, keys};
  const Tensor mask = given_mask ? broadcast_mask(*given_mask, scores, dtype) : Tensor();

  const int64_t group = q.size(1) / heads;
  const int64_t blocks = std::min(queries, (queries * group + kBlockRows - 1) / kBlockRows);
  parallel_for(q.size(0) * heads * blocks, work, [&](int64_t piece) {
    // The last queries see the most keys, so they go first.
    const int64_t block = blocks - 1 - piece % blocks;
    const int64_t head = piece / blocks % heads, batch = piece / blocks / heads;
    const int64_t first = queries * block / blocks, end = queries * (block + 1) / blocks;
    const auto offset = [&](const Tensor& t, int64_t first_head, int64_t row) {
      return batch * t.stride(0) + first_head * t.stride(1) + row * t.stride(2);
    };
    const auto input = [&](const Tensor& t, int64_t first_head, int64_t row) {
      if (!t.defined()) return AttentionBlock::Rows<const void*>{};
      return AttentionBlock::Rows<const void*>{address(t, offset(t, first_head, row)), t.stride(1),
                                               t.stride(2)};
    };
    const auto output = [&](const Tensor& t) {
      return AttentionBlock::Rows<void*>{output_address(t, offset(t, head * group, first)),
                                         t.stride(1), t.stride(2)};
    };
    attention_stub(Device::CPU, {.dtype = dtype,
                                 .stored = stored,
                                 .heads = group,
                                 .queries = end - first,
                                 .keys = keys,
                                 .features = q.size(3),
                                 .scale = scale,
                                 .query = input(q, head * group, first),
                                 .key = input(k, head, 0),
                                 .value = input(v, head, 0),
                                 .output = output(result.output),
                                 .log_sums = output(result.log_sums),
                                 .mask = input(mask, head * group, first),
                                 .mask_is_bool = mask.defined() && mask.dtype() == DType::Bool,
                                 .causal_keys = causal ? first + 1 : -1,
                                 .common_key = input(common.key, head, 0).data,
                                 .common_value = input(common.value, head, 0).data,
                                 .common_keys = common.positions});
  });
}

}  // namespace

Attended attend(const Tensor& query, const Tensor& key, const Tensor& value, OptionalTensor mask,
                bool causal, double scale, const CommonKeys& common) {
  const DType dtype = real_dtype(query.dtype());
  Dims strides = preserved_strides(query);
  if (strides.back() != 1) strides = contiguous_strides(query.shape());
  const Tensor out = Tensor::empty_strided(query.shape(), strides, dtype, query.device());
  const Dims sums_shape{query.size(0), query.size(2), query.size(1)};
  const Tensor log_sums = moved_dim(Tensor::empty(sums_shape, dtype, query.device()), 1, 2);
  if (!out.is_meta()) compute(query, key, value, mask, causal, scale, common, {out, log_sums});
  return {cast(out, query.dtype()), log_sums};
}

}  // namespace pyinterp::nn
