// RMS norm, rotary embedding, and the products of attention over a cache.
#include "kernels/decoder_loops.h"
#include "kernels/loops/nn/vec.h"

namespace pyinterp::nn {
namespace {

constexpr int kWidth = kLanes<float>;

template <class Fn>
void visit_stored(DType dtype, Fn fn) {
  if (dtype == DType::BFloat16) {
    fn.template operator()<BFloat16>();
  } else {
    fn.template operator()<float>();
  }
}

/// What storing `value` as a T leaves of it.
template <class T>
float rounded(float value) {
  return T(value);
}

Vec<float> load_floats(const float* from) { return load(from); }

Vec<float> load_floats(const BFloat16* from) {
  const auto narrow = load<kVectorBytes / 2>(reinterpret_cast<const uint16_t*>(from));
  Vec<uint32_t> wide;
  for (int i = 0; i < kWidth; ++i) wide[i] = narrow[i];
  return reinterpret_cast<Vec<float>>(wide << 16);
}

void rms_norm(const RmsNorm& n) {
  visit_stored(n.dtype, [&]<class T>() {
    const auto* weight = static_cast<const T*>(n.weight);
    const int64_t columns = n.columns;
    for (int64_t i = 0; i < n.rows; ++i) {
      const float* x = n.x + i * columns;
      T* __restrict y = static_cast<T*>(n.y) + i * columns;
      const double squares =
          sum_row<float>(columns, [&](auto lanes) { return lanes.get(x) * lanes.get(x); });
      const float scale = 1 / std::sqrt(static_cast<float>(squares / columns) + n.eps);
      if (weight) {
        for (int64_t j = 0; j < columns; ++j) y[j] = weight[j] * rounded<T>(x[j] * scale);
      } else {
        for (int64_t j = 0; j < columns; ++j) y[j] = x[j] * scale;
      }
    }
  });
}

template <class T>
void rotate_half(const T* x, const T* partner, float sign, const T* cos, const T* sin,
                 T* __restrict y, int64_t count) {
  for (int64_t j = 0; j < count; ++j) {
    y[j] = rounded<T>(x[j] * cos[j]) + rounded<T>(sign * partner[j] * sin[j]);
  }
}

void rotary(const Rotary& r) {
  visit_stored(r.dtype, [&]<class T>() {
    for (int64_t i = 0; i < r.rows; ++i) {
      const T* x = static_cast<const T*>(r.x) + i * r.x_stride;
      const T* cos = static_cast<const T*>(r.cos) + i * r.cos_stride;
      const T* sin = static_cast<const T*>(r.sin) + i * r.sin_stride;
      T* y = static_cast<T*>(r.y) + i * r.y_stride;
      rotate_half(x, x + r.half, -1, cos, sin, y, r.half);
      rotate_half(x + r.half, x, 1, cos + r.half, sin + r.half, y + r.half, r.half);
    }
  });
}

/// A step reads each cached row once, so the rows come from memory, and are asked for early.
template <class T>
void prefetch_ahead(const T* row, int64_t stride, int64_t features) {
  constexpr int64_t kRowsAhead = 16, kPerLine = 64 / sizeof(T);
  for (int64_t j = 0; j < features; j += kPerLine)
    __builtin_prefetch(row + kRowsAhead * stride + j);
}

using Quad = Vec<float, 16>;

template <int Bytes>
Quad fold_to_quad(Vec<float, Bytes> vector) {
  if constexpr (Bytes == sizeof(Quad)) {
    return vector;
  } else {
    Vec<float, Bytes / 2> halves[2];
    std::memcpy(halves, &vector, Bytes);
    return fold_to_quad<Bytes / 2>(halves[0] + halves[1]);
  }
}

/// The sums of neighbouring lanes: those of `a`, then those of `b`.
Quad add_pairs(Quad a, Quad b) {
  return __builtin_shufflevector(a, b, 0, 2, 4, 6) + __builtin_shufflevector(a, b, 1, 3, 5, 7);
}

/// The dot products of one query with four keys.
template <class T>
Quad dot_four(const float* query, const T* const (&keys)[4], int64_t features) {
  Vec<float> sums[4] = {};
  for (int64_t j = 0; j < features; j += kWidth) {
    const Vec<float> q = load(query + j);
    for (int i = 0; i < 4; ++i) sums[i] += q * load_floats(keys[i] + j);
  }
  Quad quads[4];
  for (int i = 0; i < 4; ++i) quads[i] = fold_to_quad<kVectorBytes>(sums[i]);
  return add_pairs(add_pairs(quads[0], quads[1]), add_pairs(quads[2], quads[3]));
}

// It writes whole groups of four scores, so each row of them needs room for that.
void score_keys(const CacheProduct& p, float scale) {
  visit_stored(p.dtype, [&]<class T>() {
    for (int64_t first = 0; first < p.positions; first += 4) {
      const T* keys[4];
      for (int i = 0; i < 4; ++i) {
        const int64_t position = smaller(first + i, p.positions - 1);
        keys[i] = static_cast<const T*>(p.cache) + position * p.cache_stride;
        prefetch_ahead(keys[i], p.cache_stride, p.features);
      }
      for (int64_t q = 0; q < p.queries; ++q) {
        const Quad dots = dot_four(p.vectors + q * p.features, keys, p.features);
        store(p.scores + q * p.score_stride + first, dots * scale);
      }
    }
  });
}

/// Adds `weights @ values` to `Count` vectors of `out`.
template <int Count, class T>
void add_weighted(const float* weights, const T* values, int64_t stride, int64_t positions,
                  float* out) {
  Vec<float> sums[Count];
  for (int i = 0; i < Count; ++i) sums[i] = load(out + i * kWidth);
  for (int64_t position = 0; position < positions; ++position, values += stride) {
    for (int i = 0; i < Count; ++i) sums[i] += weights[position] * load_floats(values + i * kWidth);
  }
  for (int i = 0; i < Count; ++i) store(out + i * kWidth, sums[i]);
}

void mix_values(const CacheProduct& p) {
  // This many rows stay in L1 while every query uses them.
  constexpr int64_t kRows = 16;
  constexpr int kMany = kWidth > 8 ? 4 : 8;
  std::memset(p.vectors, 0, p.queries * p.features * sizeof(float));
  visit_stored(p.dtype, [&]<class T>() {
    for (int64_t first = 0; first < p.positions; first += kRows) {
      const int64_t rows = smaller(kRows, p.positions - first);
      const T* values = static_cast<const T*>(p.cache) + first * p.cache_stride;
      for (int64_t i = 0; i < rows; ++i) {
        prefetch_ahead(values + i * p.cache_stride, p.cache_stride, p.features);
      }
      for (int64_t q = 0; q < p.queries; ++q) {
        const float* weights = p.scores + q * p.score_stride + first;
        float* out = p.vectors + q * p.features;
        int64_t j = 0;
        for (; j + kMany * kWidth <= p.features; j += kMany * kWidth) {
          add_weighted<kMany>(weights, values + j, p.cache_stride, rows, out + j);
        }
        for (; j < p.features; j += kWidth) {
          add_weighted<1>(weights, values + j, p.cache_stride, rows, out + j);
        }
      }
    }
  });
}

}  // namespace

REGISTER_DISPATCH(rms_norm_stub, rms_norm);
REGISTER_DISPATCH(rotary_stub, rotary);
REGISTER_DISPATCH(score_keys_stub, score_keys);
REGISTER_DISPATCH(mix_values_stub, mix_values);

}  // namespace pyinterp::nn
