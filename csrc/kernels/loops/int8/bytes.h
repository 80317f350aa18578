// What the matmuls share whose activations have 8 bits.
//
// A language model's activations have outliers, which would leave few of those bits to the rest of
// a row, so each 32 get a scale of their own.
#pragma once

#include "kernels/loops/int8/matmul.h"

namespace pyinterp::nn {
namespace {

// A tile keeps two registers for each vector: the block's integers, and the floats so far.
constexpr int kTallest = kRegisters == 32 ? 6 : 3;
// So few rows wait for memory, and take one tile, which fetches its own panels. Where a vector
// spans a panel, that tile is one wide, so that it reads the weight as one unbroken stream.
constexpr bool kVectorSpansPanel = kVectorBytes == kStepBytes;
constexpr int kFewRows = kVectorSpansPanel ? 12 : kTallest / 3;
constexpr int kFewRowsVectors = kVectorSpansPanel ? 1 : 4;
constexpr int kWordLanes = kLanes<uint32_t>;

/// Most of a form. `Tile<Rows, Vectors>::multiply(operands, row, prefetcher, sums)` does a tile.
template <template <int, int> class Tile>
struct ByteActivations {
  static constexpr int kLargest = 127, kWordsPerStep = 1;

  static int64_t block_depth(int64_t) { return kInt8Block; }
  static int32_t zero_in(const Grid& grid) { return grid.zero; }

  static Words quantise(const float* x, int64_t, float inverse, uint32_t zero, uint32_t* to,
                        Block&) {
    Words sum = {};
    unrolled<kInt8Block / kWordLanes>([&](int i) PYINTERP_INLINE {
      const Words q = nearest(load(x + i * kWordLanes) * inverse) + zero;
      const auto bytes = __builtin_convertvector(q, Vec<uint8_t, kWordLanes>);
      std::memcpy(to + i * kWordLanes / 4, &bytes, sizeof bytes);
      sum += q;
    });
    return sum;
  }

  static int64_t width(int64_t rows) {
    return (rows <= kFewRows ? kFewRowsVectors : 2) * kWordLanes;
  }

  static void multiply(const Int8Operands& operands, uint32_t* sums) {
    if (operands.rows <= kFewRows) {
      multiply_by_tiles<kFewRowsVectors>(operands, sums,
                                         std::make_integer_sequence<int, kFewRows>());
    } else {
      multiply_by_tiles<2>(operands, sums, std::make_integer_sequence<int, kTallest>());
    }
  }

 private:
  template <int Vectors, int... Row>
  static void multiply_by_tiles(const Int8Operands& o, uint32_t* sums,
                                std::integer_sequence<int, Row...>) {
    static constexpr decltype(&Tile<1, Vectors>::multiply) kShapes[] = {
        Tile<Row + 1, Vectors>::multiply...};
    if constexpr (Vectors == kFewRowsVectors) return kShapes[o.rows - 1](o, 0, {}, sums);
    const EvenTiles tiles(o.rows, sizeof...(Row));
    Prefetcher ahead = o.prefetcher(Vectors, 0, o.steps, tiles.count);
    for (int64_t t = 0, i = 0; t < tiles.count; i += tiles.rows_of(t++), ahead.skip_tile()) {
      kShapes[tiles.rows_of(t) - 1](o, i, ahead, sums);
    }
  }
};

}  // namespace
}  // namespace pyinterp::nn
