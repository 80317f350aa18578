// The innermost loop of a matrix product: a tile of the result, held in registers.
#pragma once

#include <utility>

#include "kernels/loops/nn/vector_activations.h"

namespace pyinterp::nn {
namespace {

// A tile is two vectors wide. Six rows fill 16 registers; AVX-512 has more, and eight rows divide
// the usual token counts. float64 gets fewer shapes because each one costs compile time.
template <class T>
constexpr int kTileRows = sizeof(T) == 8       ? 4
                          : kVectorBytes == 64 ? 8
                                               : 6;
template <class T>
constexpr int kPanel = 2 * kLanes<T>;
static_assert(kWidestPanel % kPanel<float> == 0);

/// `c = a @ b * alpha * scale + bias + addend` on a few rows of one panel. Each element is one
/// chain of multiply-adds in the order of k, whatever the tile's shape.
template <class T>
struct Tile {
  int64_t depth;
  const T* a;
  int64_t a_stride;
  const T* b;  ///< `depth` rows of kPanel.
  T* c;
  int64_t c_stride;
  T alpha;
  const T *scale, *bias, *addend;
  int64_t addend_stride;
  bool relu;
  /// Memory that a later tile needs, to prefetch `ahead_step` bytes with each step. It is a number
  /// because it may point past the end.
  uintptr_t ahead;
  int64_t ahead_step;
};

template <class T, int Rows, int Vectors>
void multiply_tile(const Tile<T>& tile) {
  Vec<T> sums[Rows][Vectors] = {};
  const auto each = [&](auto body) __attribute__((always_inline)) {
#pragma GCC unroll 16
    for (int n = 0; n < Rows * Vectors; ++n) {
      body(sums[n / Vectors][n % Vectors], n / Vectors, n % Vectors * kLanes<T>);
    }
  };
  T* const c = tile.c;
  const int64_t c_stride = tile.c_stride;
  for (int i = 0; i < Rows; ++i) {
    __builtin_prefetch(c + i * c_stride);
    if (tile.addend) __builtin_prefetch(tile.addend + i * tile.addend_stride);
  }

  const T* a = tile.a;
  const T* b = tile.b;
  const int64_t a_stride = tile.a_stride;
  uintptr_t ahead = tile.ahead;
  const int64_t ahead_step = tile.ahead_step;
  // Unrolled by hand, the steps get interleaved, and the sums no longer fit in registers.
#pragma GCC unroll 2
  for (const T* end = a + tile.depth; a != end; ++a, b += kPanel<T>, ahead += ahead_step) {
    __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
    each([&](Vec<T>& sum, int i, int j) { sum += a[i * a_stride] * load(b + j); });
  }

  if (tile.alpha != 1) each([&](Vec<T>& sum, int, int) { sum *= tile.alpha; });
  if (tile.scale) each([&](Vec<T>& sum, int, int j) { sum *= load(tile.scale + j); });
  if (tile.bias) each([&](Vec<T>& sum, int, int j) { sum += load(tile.bias + j); });
  if (tile.addend) {
    each([&](Vec<T>& sum, int i, int j) { sum += load(tile.addend + i * tile.addend_stride + j); });
  }
  if (tile.relu) each([&](Vec<T>& sum, int, int) { sum = relu(sum); });
  each([&](Vec<T>& sum, int i, int j) { store(c + i * c_stride + j, sum); });
}

template <class T, int... Row>
void multiply_rows(const Tile<T>& tile, int64_t rows, bool wide,
                   std::integer_sequence<int, Row...>) {
  static constexpr void (*kShapes[][2])(const Tile<T>&) = {
      {multiply_tile<T, Row + 1, 1>, multiply_tile<T, Row + 1, 2>}...};
  kShapes[rows - 1][wide](tile);
}

/// Computes a tile of any shape up to kTileRows by kPanel.
template <class T>
void multiply(const Tile<T>& tile, int64_t rows, int64_t columns) {
  constexpr std::make_integer_sequence<int, kTileRows<T>> kRows;
  const bool wide = columns > kLanes<T>;
  if (columns % kLanes<T> == 0) return multiply_rows(tile, rows, wide, kRows);

  // Whole vectors would pass the end of the row, so the sums are finished here.
  T sums[kTileRows<T> * kPanel<T>];
  multiply_rows<T>({tile.depth, tile.a, tile.a_stride, tile.b, sums, kPanel<T>, tile.alpha, nullptr,
                    nullptr, nullptr, 0, false, tile.ahead, tile.ahead_step},
                   rows, wide, kRows);
  for (int64_t i = 0; i < rows; ++i) {
    for_vectors<T>(0, columns, [&](auto lanes) {
      Vec<T> sum = load(sums + i * kPanel<T> + lanes.at);
      if (tile.scale) sum *= lanes.get(tile.scale);
      if (tile.bias) sum += lanes.get(tile.bias);
      if (tile.addend) sum += lanes.get(tile.addend + i * tile.addend_stride);
      lanes.put(tile.c + i * tile.c_stride, tile.relu ? relu(sum) : sum);
    });
  }
}

}  // namespace
}  // namespace pyinterp::nn
