// The matmul of 8-bit activations by int4 weights.
//
// A block's codes are multiplied as they are, and exactly. Its zero and its scales then come in
// as floats: `(sum of code * a - zero * sum of a) * both scales`.
#pragma once

#include "kernels/loops/int8/bytes.h"

namespace pyinterp::nn {
namespace {

/// `Dots::add(sums, codes, activations)` adds four products of bytes to each word, in a form of
/// its own, and `Dots::total(sums)` gives a block's sums as int32.
template <class Dots>
struct Int4 {
  template <int Rows, int Vectors>
  struct Tile {
    static void multiply(const Int8Operands& o, int64_t row, const Prefetcher& aim, uint32_t* out) {
      Words sums[Rows][Vectors];
      Vec<float> totals[Rows][Vectors] = {};
      const auto each = [&](auto body) PYINTERP_INLINE {
        unrolled<Rows * Vectors>([&](int n) PYINTERP_INLINE { body(n % Rows, n / Rows); });
      };
      const int64_t panel_size = o.panel_size(), a_stride = o.a_stride;
      const auto vector_at = [&](const uint32_t* step, int j) PYINTERP_INLINE {
        return load(step + column_offset<float>(j * kWordLanes, panel_size));
      };
      const uint32_t *a = o.a + row * a_stride, *b = o.b;
      const Block* block = &block_below(o.blocks, row, a_stride);
      Prefetcher ahead = aim;

      for (const uint32_t* const end = b + panel_size; b != end;) {
        if constexpr (Vectors == 2) ahead.fetch<kInt4Steps>();
        if constexpr (Vectors != 2) fetch_own_panels<kInt4Steps, Vectors>(b, end, panel_size);
        const uint32_t* const scales = b;
        b += kPanelColumns;
#pragma GCC unroll 1
        for (int shift = 0; shift < 32; shift += 16, ++block) {
          each([&](int i, int j) PYINTERP_INLINE { sums[i][j] = Words{}; });
          unrolled<kInt8Block / 4>([&](int four) PYINTERP_INLINE {
            unrolled<Rows * Vectors>([&](int n) PYINTERP_INLINE {
              const int i = n / Vectors, j = n % Vectors;
              const Words codes = vector_at(b, j) >> four % 2 * 4 & 0x0f0f0f0f;
              sums[i][j] = Dots::add(sums[i][j], codes, broadcast(a + i * a_stride));
            });
            a += 1;
            b += four % 2 * kPanelColumns;
          });
          each([&](int i, int j) PYINTERP_INLINE {
            const Words bytes = vector_at(scales, j) >> shift;
            const Vec<float> root = to_floats(bytes & 255), zero = to_floats(bytes >> 8 & 255);
            const Block& of_row = block_below(block, i, a_stride);
            const auto per_zero = reinterpret_cast<Vec<float>>(broadcast(&of_row.start));
            const Vec<float> sum = multiply_add(to_floats(Dots::total(sums[i][j])), zero, per_zero);
            totals[i][j] = multiply_add(totals[i][j], sum, root * root * broadcast(&of_row.scale));
          });
        }
      }
      each([&](int i, int j) PYINTERP_INLINE {
        store(out + (row + i) * kWidestTile + j * kWordLanes,
              reinterpret_cast<Words>(totals[i][j]));
      });
    }
  };

  struct Form : ByteActivations<Tile> {
    static constexpr Packing kPacking = Packing::Int4;
    /// What each unit of a block's `zero` adds to its sum, as a float.
    static Words start(Words sums) { return reinterpret_cast<Words>(to_floats(sums) / -16); }
  };
};

}  // namespace
}  // namespace pyinterp::nn
