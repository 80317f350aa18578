// Attention with a running softmax over tiles of keys. attention_loop.h gives the order of its
// sums.
#include <utility>

#include "kernels/attention_loop.h"
#include "kernels/loops/nn/vec.h"

namespace pyinterp::nn {
namespace {

constexpr int64_t kTileKeys = 256;
/// The sums that stay in registers: rows, and vectors in each.
constexpr int kSumRows = 6, kSumVectors = kVectorBytes == 64 ? 4 : 2;

/// `c += a @ b` for `Rows` rows and `Vectors` vectors of columns, or `c = a @ b`.
template <int Rows, int Vectors, class T>
void multiply_tile(const T* a, int64_t a_stride, const T* b, int64_t b_stride, int64_t depth, T* c,
                   int64_t c_stride, bool adds) {
  Vec<T> sums[Rows][Vectors];
  for (int i = 0; i < Rows; ++i) {
    for (int j = 0; j < Vectors; ++j) {
      sums[i][j] = adds ? load(c + i * c_stride + j * kLanes<T>) : Vec<T>{};
    }
  }
  for (int64_t k = 0; k < depth; ++k, b += b_stride) {
    Vec<T> row[Vectors];
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) row[j] = load(b + j * kLanes<T>);
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i) {
      const Vec<T> factor = splat(a[i * a_stride + k]);
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) sums[i][j] += factor * row[j];
    }
  }
  for (int i = 0; i < Rows; ++i) {
    for (int j = 0; j < Vectors; ++j) store(c + i * c_stride + j * kLanes<T>, sums[i][j]);
  }
}

/// The same for any number of rows, and an even number of vectors.
template <class T>
void multiply(const T* a, int64_t a_stride, const T* b, int64_t b_stride, int64_t depth, T* c,
              int64_t c_stride, bool adds, int64_t rows, int64_t columns) {
  using Tile = decltype(&multiply_tile<1, 2, T>);
  static constexpr auto kTiles = []<int... I>(std::integer_sequence<int, I...>) {
    struct Table {
      Tile narrow[kSumRows], wide[kSumRows];
    };
    return Table{{multiply_tile<I + 1, 2, T>...}, {multiply_tile<I + 1, kSumVectors, T>...}};
  }(std::make_integer_sequence<int, kSumRows>());
  for (int64_t j = 0; j < columns;) {
    const bool is_wide = j + kSumVectors * kLanes<T> <= columns;
    for (int64_t i = 0; i < rows; i += kSumRows) {
      const Tile tile = (is_wide ? kTiles.wide : kTiles.narrow)[smaller(kSumRows, rows - i) - 1];
      tile(a + i * a_stride, a_stride, b + j, b_stride, depth, c + i * c_stride + j, c_stride,
           adds);
    }
    j += (is_wide ? kSumVectors : 2) * kLanes<T>;
  }
}

template <class T>
Vec<T> load_as(const T* from) {
  return load(from);
}

template <class T>
Vec<T> load_as(const BFloat16* from) {
  const auto narrow = load<kVectorBytes / 2>(reinterpret_cast<const uint16_t*>(from));
  Vec<uint32_t> wide;
  for (int i = 0; i < kLanes<float>; ++i) wide[i] = narrow[i];
  return reinterpret_cast<Vec<T>>(wide << 16);
}

/// Transposes a square of vectors, by exchanging blocks of half the size at each round.
template <class T, int Block = kLanes<T> / 2>
[[gnu::always_inline]] inline void transpose_square(Vec<T> (&rows)[kLanes<T>]) {
  constexpr int n = kLanes<T>;
  const auto exchange = []<int... J>(Vec<T>& a, Vec<T>& b, std::integer_sequence<int, J...>) {
    const Vec<T> low = __builtin_shufflevector(a, b, (J & Block ? n + J - Block : J)...);
    b = __builtin_shufflevector(a, b, (J & Block ? n + J : J + Block)...);
    a = low;
  };
#pragma GCC unroll 16
  for (int i = 0; i < n; ++i) {
    if (!(i & Block)) exchange(rows[i], rows[i | Block], std::make_integer_sequence<int, n>());
  }
  if constexpr (Block > 1) transpose_square<T, Block / 2>(rows);
}

template <class T, class Stored>
class Attention {
  static constexpr int n = kLanes<T>;
  /// The keys that are transposed at a time, which then stay in L1 for all the queries.
  static constexpr int64_t kPanel = kSumVectors * n;
  static constexpr int64_t kScoreStride = kTileKeys + 16;
  static constexpr int64_t padded(int64_t count) { return (count + 2 * n - 1) / (2 * n) * 2 * n; }

 public:
  explicit Attention(const AttentionBlock& block)
      : a(block),
        rows_(a.heads * a.queries),
        width_(padded(a.features)),
        memory_(sizeof(T) * (rows_ * (2 * width_ + kScoreStride + 2 * n) + kPanel * width_)),
        queries_(memory_.data<T>()),
        outputs_(queries_ + rows_ * width_),
        scores_(outputs_ + rows_ * width_),
        sums_(scores_ + rows_ * kScoreStride),
        tops_(sums_ + rows_ * n),
        panel_(tops_ + rows_ * n) {}

  void run() {
    for (int64_t r = 0; r < rows_; ++r) begin_row(r);
    const int64_t keys = visible_keys();
    for (int64_t first = 0; first < keys; first += kTileKeys) {
      const int64_t count = smaller(kTileKeys, keys - first);
      for (int64_t j = 0; j < count; j += kPanel) score(first + j, smaller(kPanel, count - j), j);
      for (int64_t r = 0; r < rows_; ++r) {
        hide(r, first, count);
        weigh(r, count);
      }
      for (int64_t j = 0; j < count; j += kPanel) mix(first + j, smaller(kPanel, count - j), j);
    }
    for (int64_t r = 0; r < rows_; ++r) end_row(r);
  }

 private:
  template <class U, class Pointer>
  U* row_of(const AttentionBlock::Rows<Pointer>& rows, int64_t r) const {
    return static_cast<U*>(rows.data) + r % a.heads * rows.head_stride + r / a.heads * rows.stride;
  }

  void begin_row(int64_t r) {
    const T* query = row_of<const T>(a.query, r);
    const auto scale = static_cast<T>(a.scale);
    for (int64_t d = 0; d < a.features; ++d) queries_[r * width_ + d] = query[d] * scale;
    std::memset(outputs_ + r * width_, 0, width_ * sizeof(T));
    store(sums_ + r * n, Vec<T>{});
    tops_[r] = -kInfinity<T>;
  }

  /// One past the last key that any of the queries sees.
  int64_t visible_keys() const {
    const int64_t keys =
        a.causal_keys < 0 ? a.keys : smaller(a.keys, a.causal_keys + a.queries - 1);
    if (!a.mask.data) return keys;
    int64_t visible = 0;
    const auto extend = [&](const auto* row, auto hidden) {
      int64_t end = keys;
      // A run of fixed length, with no early exit, is vectorised.
      constexpr int64_t kRun = 32;
      for (; end - kRun >= visible; end -= kRun) {
        uint8_t any = 0;
        for (int64_t j = end - kRun; j < end; ++j) any |= row[j] != hidden;
        if (any) break;
      }
      while (end > visible && row[end - 1] == hidden) --end;
      visible = end;
    };
    for (int64_t r = rows_ - 1; r >= 0 && visible < keys; r -= a.mask.head_stride ? 1 : a.heads) {
      if (a.mask_is_bool) {
        extend(row_of<const uint8_t>(a.mask, r), uint8_t{0});
      } else {
        extend(row_of<const T>(a.mask, r), -kInfinity<T>);
      }
    }
    return visible;
  }

  /// A decoding step reads each cached row once, from memory, so it asks for them early.
  void prefetch(const Stored* row) const {
    for (int64_t d = 0; d < a.features; d += 64 / sizeof(Stored)) __builtin_prefetch(row + d);
  }

  const Stored* cached(const AttentionBlock::Rows<const void*>& own, const void* common,
                       int64_t first, int64_t count) const {
    const void* data = first + count <= a.common_keys ? common : own.data;
    return static_cast<const Stored*>(data) + first * own.stride;
  }

  void score(int64_t first, int64_t count, int64_t column) {
    const Stored* keys = cached(a.key, a.common_key, first, count);
    const Stored* values = cached(a.value, a.common_value, first, count);
    // Where one tile spans a row, values are read in order, and asking only holds up the keys.
    const bool values_are_strided = a.features > kSumVectors * n;
    const int64_t whole = a.features / n * n;
    for (int64_t j = 0; j < padded(count); j += n) {
      // The last key is repeated to fill the vectors, and `hide` drops those scores.
      const Stored* rows[n];
      for (int i = 0; i < n; ++i) {
        rows[i] = keys + smaller(j + i, count - 1) * a.key.stride;
        prefetch(rows[i] + n * a.key.stride);
        if (values_are_strided) prefetch(values + (j + i) * a.value.stride);
      }
      for (int64_t d = 0; d < whole; d += n) {
        Vec<T> square[n];
#pragma GCC unroll 16
        for (int i = 0; i < n; ++i) square[i] = load_as<T>(rows[i] + d);
        transpose_square<T>(square);
#pragma GCC unroll 16
        for (int i = 0; i < n; ++i) store(panel_ + (d + i) * kPanel + j, square[i]);
      }
      for (int64_t d = whole; d < a.features; ++d) {
        for (int i = 0; i < n; ++i) panel_[d * kPanel + j + i] = static_cast<T>(rows[i][d]);
      }
    }
    multiply(queries_, width_, panel_, kPanel, a.features, scores_ + column, kScoreStride, false,
             rows_, padded(count));
  }

  void hide(int64_t r, int64_t first, int64_t count) {
    T* __restrict scores = scores_ + r * kScoreStride;
    int64_t seen = count;
    if (a.causal_keys >= 0) seen = smaller(count, a.causal_keys + r / a.heads - first);
    for (int64_t j = seen < 0 ? 0 : seen; j < padded(count); ++j) scores[j] = -kInfinity<T>;
    if (!a.mask.data) return;
    if (a.mask_is_bool) {
      const uint8_t* mask = row_of<const uint8_t>(a.mask, r) + first;
      if (seen <= 0 || !std::memchr(mask, 0, seen)) return;
      for (int64_t j = 0; j < seen; ++j) scores[j] = mask[j] ? scores[j] : -kInfinity<T>;
    } else {
      const T* mask = row_of<const T>(a.mask, r) + first;
      for (int64_t j = 0; j < seen; ++j) scores[j] += mask[j];
    }
  }

  /// Turns a row's scores into weights, and rescales what it has so far to their maximum.
  void weigh(int64_t r, int64_t count) {
    T* scores = scores_ + r * kScoreStride;
    // A NaN may be lost from the maximum, but it reaches the sum.
    const auto larger = [](auto x, auto y) { return x > y ? x : y; };
    Vec<T> even = splat(tops_[r]), odd = even;
    for (int64_t j = 0; j < count; j += 2 * n) {
      even = larger(load(scores + j), even);
      odd = larger(load(scores + j + n), odd);
    }
    const T top = fold_lanes<T>(larger(even, odd), larger);
    Vec<T> sum = load(sums_ + r * n);
    if (top != tops_[r] && tops_[r] != -kInfinity<T>) {
      const Vec<T> factor = exp(splat(tops_[r] - top));
      T* output = outputs_ + r * width_;
      for (int64_t d = 0; d < width_; d += n) store(output + d, load(output + d) * factor);
      sum *= factor;
    }
    tops_[r] = top;
    const T shift = top == -kInfinity<T> ? 0 : top;
    for (int64_t j = 0; j < count; j += n) {
      const Vec<T> weights = exp(load(scores + j) - shift);
      store(scores + j, weights);
      sum += weights;
    }
    store(sums_ + r * n, sum);
  }

  void mix(int64_t first, int64_t count, int64_t column) {
    const Stored* stored = cached(a.value, a.common_value, first, count);
    const T* values = panel_;
    int64_t stride = width_;
    if (std::is_same_v<T, Stored> && width_ == a.features) {
      values = reinterpret_cast<const T*>(stored);
      stride = a.value.stride;
    } else {
      for (int64_t j = 0; j < count; ++j, stored += a.value.stride) {
        T* row = panel_ + j * width_;
        int64_t d = 0;
        for (; d + n <= a.features; d += n) store(row + d, load_as<T>(stored + d));
        for (; d < width_; ++d) row[d] = d < a.features ? static_cast<T>(stored[d]) : 0;
      }
    }
    multiply(scores_ + column, kScoreStride, values, stride, count, outputs_, width_, true, rows_,
             width_);
  }

  // A query that sees no key gives zeros.
  void end_row(int64_t r) {
    const T total = fold_lanes<T>(load(sums_ + r * n), [](auto x, auto y) { return x + y; });
    const T scale = total == 0 ? 0 : 1 / total;
    T* __restrict output = row_of<T>(a.output, r);
    for (int64_t d = 0; d < a.features; ++d) output[d] = outputs_[r * width_ + d] * scale;
    *row_of<T>(a.log_sums, r) = total == 0 ? 0 : tops_[r] + std::log(total);
  }

  const AttentionBlock& a;
  const int64_t rows_, width_;
  const Scratch memory_;
  T *const queries_, *const outputs_, *const scores_, *const sums_, *const tops_, *const panel_;
};

void attention(const AttentionBlock& block) {
  if (block.dtype == DType::Float64) return Attention<double, double>(block).run();
  if (block.stored == DType::BFloat16) return Attention<float, BFloat16>(block).run();
  Attention<float, float>(block).run();
}

}  // namespace

REGISTER_DISPATCH(attention_stub, attention);

}  // namespace pyinterp::nn
