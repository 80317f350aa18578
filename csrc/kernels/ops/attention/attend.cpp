// The attention kernel. Each head is computed by itself, so heads may go to different threads.
#include <algorithm>
#include <cmath>

#include "kernels/decoder_loops.h"
#include "kernels/iterator/layout.h"
#include "kernels/ops/attention/attention.h"
#include "kernels/parallel.h"

namespace pyinterp::nn {
namespace {

/// The first `length` positions of dimension `dim`.
Tensor first_positions(const Tensor& tensor, int64_t dim, int64_t length) {
  if (tensor.size(dim) == length) return tensor;
  Dims shape = tensor.shape();
  shape[dim] = length;
  return tensor.as_strided(shape, tensor.strides(), tensor.storage_offset());
}

/// The mask as (batch, heads, queries, keys), with a size of 1 wherever else it repeats.
Tensor without_repeats(const Tensor& mask, int64_t keys) {
  Dims shape(4, 1), strides(4, 0);
  for (int64_t i = 1; i <= mask.dim(); ++i) {
    if (mask.size(-i) == 1 || mask.stride(-i) == 0) continue;
    shape[4 - i] = mask.size(-i);
    strides[4 - i] = mask.stride(-i);
  }
  shape.back() = keys;
  return mask.as_strided(shape, strides, mask.storage_offset());
}

/// One past the last column of a contiguous mask that holds anything but `hidden`; at least 1.
template <class T>
int64_t visible_columns(const Tensor& mask, T hidden) {
  constexpr int64_t kRun = 32;
  const int64_t columns = mask.size(3);
  int64_t visible = 1;
  for (int64_t start = mask.numel() - columns; start >= 0; start -= columns) {
    const T* row = mask.data<T>() + start;
    int64_t end = columns;
    // Most of a cache is empty. A run of fixed length, with no early exit, is vectorised.
    for (; end - kRun >= visible; end -= kRun) {
      uint8_t any = 0;
      for (int64_t j = 0; j < kRun; ++j) any |= row[end - kRun + j] != hidden;
      if (any) break;
    }
    while (end > visible && row[end - 1] == hidden) --end;
    visible = end;
  }
  return visible;
}

/// The mask as contiguous numbers to add, without the last keys if no query may see those.
Tensor visible_mask(const Tensor& mask, int64_t keys, DType dtype) {
  const bool is_bool = mask.dtype() == DType::Bool;
  const Tensor whole = contiguous(without_repeats(mask, keys), is_bool ? DType::Bool : dtype);
  return visit_real(dtype, [&]<class T>() {
    constexpr T kHidden = -INFINITY;
    if (!is_bool) return first_positions(whole, 3, visible_columns(whole, kHidden));
    Dims shape = whole.shape();
    const int64_t visible = shape[3] = visible_columns<uint8_t>(whole, 0);
    const Tensor numbers = Tensor::empty(shape, dtype);
    T* to = numbers.mutable_data<T>();
    for (int64_t start = 0; start < whole.numel(); start += keys) {
      const uint8_t* row = whole.data<uint8_t>() + start;
      for (int64_t j = 0; j < visible; ++j) *to++ = row[j] ? 0 : kHidden;
    }
    return numbers;
  });
}

int64_t row_offset(const Tensor& tensor, int64_t batch, int64_t head, int64_t row) {
  const IntSpan strides = tensor.strides();
  return batch * strides[0] + head * strides[1] + row * strides[2];
}

struct Operands {
  /// `q`, `mask`, `out` and `log_sums` have the dtype that the kernel computes in.
  Tensor q, k, v, mask, out, log_sums;
  bool causal;
  double scale;

  int64_t keys() const { return k.size(2); }
  /// How many heads of the query share one of the key and value.
  int64_t group() const { return q.size(1) / k.size(1); }
  /// Between rows of scores. An odd multiple of 16 spreads them over the cache's sets.
  int64_t score_stride() const { return round_up(keys(), 16) | 16; }

  /// Turns the scores of `rows` queries, from `row` on, into weights.
  void softmax(void* scores, int64_t batch, int64_t head, int64_t row, int64_t rows,
               int64_t columns) const {
    Softmax s{q.dtype(), Softmax::Kind::Safe, rows, columns, score_stride(), scores, scores};
    if (causal) s.causal_columns = row + 1;
    if (mask.defined()) {
      s.mask = address(mask, row_offset(mask, batch, head, row));
      s.mask_stride = mask.stride(2);
    }
    s.log_sums = output_address(log_sums, row_offset(log_sums, batch, head, row));
    s.log_sum_stride = log_sums.stride(2);
    softmax_stub(Device::CPU, s);
  }
};

/// One head of the query. A block of its rows at a time goes through both products.
void attend_in_blocks(const Operands& a, int64_t batch, int64_t head) {
  const DType dtype = a.q.dtype();
  const int64_t queries = a.q.size(2), features = a.q.size(3), stride = a.score_stride();
  // A block's scores stay in L2. Small causal blocks skip most of the hidden triangle.
  const int64_t fitting = (1 << 16) / stride / 24 * 24;
  const int64_t block = std::min(queries, std::clamp<int64_t>(fitting, 24, a.causal ? 48 : 144));
  const Scratch scores(product({block, stride, item_size(dtype)}));
  const auto head_of = [&](const Tensor& t) {
    return address(t, row_offset(t, batch, head / a.group(), 0));
  };

  Gemm compare{.dtype = dtype, .m = 0, .n = 0, .k = features, .alpha = a.scale};
  compare.b = {{head_of(a.k), a.k.stride(3), a.k.stride(2)}, dtype};
  compare.c = scores.data();
  compare.c_stride = stride;
  Gemm combine{.dtype = dtype, .m = 0, .n = features, .k = 0, .a = {scores.data(), stride, 1}};
  combine.b = {{head_of(a.v), a.v.stride(2), a.v.stride(3)}, dtype};
  combine.c_stride = a.out.stride(2);

  for (int64_t row = 0; row < queries; row += block) {
    compare.m = combine.m = std::min(block, queries - row);
    compare.n = combine.k = a.causal ? std::min(a.keys(), row + compare.m) : a.keys();
    compare.a = {address(a.q, row_offset(a.q, batch, head, row)), a.q.stride(2), a.q.stride(3)};
    gemm_stub(Device::CPU, compare);
    a.softmax(scores.data(), batch, head, row, compare.m, compare.n);
    combine.c = output_address(a.out, row_offset(a.out, batch, head, row));
    gemm_stub(Device::CPU, combine);
  }
}

bool is_decoding_step(const Tensor& query, const Tensor& key, const Tensor& value) {
  const bool stored = key.dtype() == DType::Float32 || key.dtype() == DType::BFloat16;
  const bool dense_rows = key.stride(3) == 1 && value.stride(3) == 1;
  return query.size(2) == 1 && query.size(3) % kCacheFeatureStep == 0 && stored && dense_rows;
}

/// One head of the cache, for the single row of each query head that shares it. `q` and `out` are
/// contiguous.
void attend_to_cache(const Operands& a, int64_t batch, int64_t cached_head) {
  const int64_t first_head = cached_head * a.group(), stride = a.score_stride();
  const Scratch scores(product({a.group(), stride, sizeof(float)}));
  const auto product_of = [&](const Tensor& cache, const Tensor& vectors) {
    const int64_t offset = (batch * vectors.size(1) + first_head) * vectors.size(3);
    return CacheProduct{.dtype = cache.dtype(),
                        .queries = a.group(),
                        .positions = a.keys(),
                        .features = cache.size(3),
                        .cache = address(cache, row_offset(cache, batch, cached_head, 0)),
                        .cache_stride = cache.stride(2),
                        .scores = scores.data<float>(),
                        .score_stride = stride,
                        .vectors = static_cast<float*>(output_address(vectors, offset))};
  };
  score_keys_stub(Device::CPU, product_of(a.k, a.q), static_cast<float>(a.scale));
  for (int64_t i = 0; i < a.group(); ++i) {
    a.softmax(scores.data<float>() + i * stride, batch, first_head + i, 0, 1, a.keys());
  }
  mix_values_stub(Device::CPU, product_of(a.v, a.out));
}

void compute(Operands a, OptionalTensor mask) {
  const DType dtype = a.out.dtype();
  if (mask) {
    const Tensor numbers = visible_mask(*mask, a.keys(), dtype);
    Dims shape = a.q.shape(), strides(4, 0);
    shape[3] = numbers.size(3);
    for (int i = 0; i < 4; ++i) strides[i] = numbers.size(i) == 1 ? 0 : numbers.stride(i);
    a.mask = numbers.as_strided(shape, strides, numbers.storage_offset());
    a.k = first_positions(a.k, 2, numbers.size(3));
    a.v = first_positions(a.v, 2, numbers.size(3));
  }
  const int64_t work = product({2, a.q.numel(), a.keys()});
  const ReleaseGil unlocked(work / 8);

  if (is_decoding_step(a.q, a.k, a.v) && a.out.is_contiguous()) {
    a.q = contiguous(a.q, dtype);
    const int64_t heads = a.k.size(1);
    const int64_t reading = product({16, a.k.numel(), item_size(a.k.dtype())});
    parallel_for(a.q.size(0) * heads, std::max(work, reading),
                 [&](int64_t i) { attend_to_cache(a, i / heads, i % heads); });
    return;
  }
  for (Tensor* operand : {&a.q, &a.k, &a.v}) *operand = cast(*operand, dtype);
  const int64_t heads = a.q.size(1);
  parallel_for(a.q.size(0) * heads, work,
               [&](int64_t i) { attend_in_blocks(a, i / heads, i % heads); });
}

}  // namespace

Attended attend(const Tensor& query, const Tensor& key, const Tensor& value, OptionalTensor mask,
                bool causal, double scale) {
  const DType dtype = real_dtype(query.dtype());
  Dims strides = preserved_strides(query);
  if (strides.back() != 1) strides = contiguous_strides(query.shape());
  const Tensor out = Tensor::empty_strided(query.shape(), strides, dtype, query.device());
  const Dims sums_shape{query.size(0), query.size(2), query.size(1)};
  const Tensor log_sums = moved_dim(Tensor::empty(sums_shape, dtype, query.device()), 1, 2);
  if (!out.is_meta()) compute({query, key, value, {}, out, log_sums, causal, scale}, mask);
  return {cast(out, query.dtype()), log_sums};
}

}  // namespace pyinterp::nn
