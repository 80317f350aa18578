// Copying a strided block to contiguous rows, which is all that packing is.
#pragma once

#include "kernels/loops/nn/vec.h"

namespace pyinterp::nn {
namespace {

// Shuffles stay inside 16 bytes, where they are cheap, so a wider vector does two blocks at once.
constexpr int kTransposeColumns = kVectorBytes == 16 ? 4 : 8;

/// Writes 4 rows of kTransposeColumns from as many columns of 4.
template <class T>
[[gnu::always_inline]] inline void transpose_patch(const T* from, int64_t column_stride, T* to,
                                                   int64_t to_stride) {
  using V = Vec<T, kTransposeColumns * sizeof(T)>;
  V in[4];
  for (int j = 0; j < 4; ++j) {
    const auto low = load<4 * sizeof(T)>(from + j * column_stride);
    if constexpr (kTransposeColumns == 4) {
      in[j] = low;
    } else {
      const auto high = load<4 * sizeof(T)>(from + (j + 4) * column_stride);
      in[j] = __builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7);
    }
  }
  // Two rounds of interleaving transpose a 4 x 4 block.
  for (int round = 0; round < 2; ++round) {
    V out[4];
    for (int j = 0; j < 2; ++j) {
      if constexpr (kTransposeColumns == 4) {
        out[2 * j] = __builtin_shufflevector(in[j], in[j + 2], 0, 4, 1, 5);
        out[2 * j + 1] = __builtin_shufflevector(in[j], in[j + 2], 2, 6, 3, 7);
      } else {
        out[2 * j] = __builtin_shufflevector(in[j], in[j + 2], 0, 8, 1, 9, 4, 12, 5, 13);
        out[2 * j + 1] = __builtin_shufflevector(in[j], in[j + 2], 2, 10, 3, 11, 6, 14, 7, 15);
      }
    }
    for (int j = 0; j < 4; ++j) in[j] = out[j];
  }
  for (int i = 0; i < 4; ++i) store(to + i * to_stride, in[i]);
}

template <class T>
[[gnu::noinline]] void copy_block(const T* from, int64_t row_stride, int64_t column_stride,
                                  int64_t rows, int64_t columns, T* to, int64_t to_stride) {
  if (column_stride == 1) {
    for (int64_t i = 0; i < rows; ++i, from += row_stride, to += to_stride) {
      for_vectors<T>(0, columns, [&](auto lanes) { lanes.put(to, lanes.get(from)); });
    }
    return;
  }
  int64_t whole_rows = 0, whole_columns = 0;
  if (std::is_same_v<T, float> && row_stride == 1) {
    whole_rows = rows / 4 * 4;
    whole_columns = columns / kTransposeColumns * kTransposeColumns;
  }
  if constexpr (std::is_same_v<T, float>) {
    for (int64_t j = 0; j < whole_columns; j += kTransposeColumns) {
      for (int64_t i = 0; i < whole_rows; i += 4) {
        transpose_patch(from + i + j * column_stride, column_stride, to + i * to_stride + j,
                        to_stride);
      }
    }
  }
  for (int64_t i = whole_columns == columns ? whole_rows : 0; i < rows; ++i) {
    for (int64_t j = i < whole_rows ? whole_columns : 0; j < columns; ++j) {
      to[i * to_stride + j] = from[i * row_stride + j * column_stride];
    }
  }
}

}  // namespace
}  // namespace pyinterp::nn
