// The int8 product for a CPU that has no dot product of bytes.
//
// Such a CPU multiplies pairs of int16, so activations get 15 bits at no cost, and a block can be
// long. A step's four elements w0 to w3 are split into an even pair (w0, w2) and an odd one (w1,
// w3), and the activations are stored as such pairs.
//
// The multiplier is the scarce unit, and Winograd's inner product halves its work:
//     w0 * a0 + w1 * a1 = (w0 + a1) * (w1 + a0) - w0 * w1 - a0 * a1
// The last two terms are found once for a column and once for a row. With one or two rows that does
// not pay, and the pairs are multiplied directly. Both ways are exact, so they give the same bits.
#include <utility>

#include "kernels/loops/int8/matmul.h"

namespace pyinterp::nn {
namespace {

constexpr int kWordLanes = kLanes<uint32_t>;
constexpr int kMaxBlockSteps = 128;  // Its split panel fits in L1, and its sums in 31 bits.
constexpr int kTallest = 4, kDirectRows = 2;

Shorts even_pair(Words steps) { return reinterpret_cast<Shorts>(steps) & 255; }
Shorts odd_pair(Words steps) { return reinterpret_cast<Shorts>(steps) >> 8; }
Shorts pair_at(const uint32_t* word) { return reinterpret_cast<Shorts>(broadcast(word)); }

/// Adds a block's sums to those of the blocks before it.
[[gnu::always_inline]] inline void add_block(Words sum, float scale, bool exact, bool first,
                                             uint32_t* totals) {
  const Words before = first ? Words{} : load(totals);
  if (exact) return store(totals, before + sum);
  auto total = reinterpret_cast<Vec<float>>(before);
  total = multiply_add(total, to_floats(sum), splat(scale));
  store(totals, reinterpret_cast<Words>(total));
}

template <int Rows, int Vectors>
void multiply_directly(const Int8Operands& o, uint32_t* totals) {
  const int64_t panel_size = o.panel_size(), a_stride = o.a_stride;
  const uint32_t *a = o.a, *b = o.b;
  const Block* blocks = o.blocks;
  for (int64_t first = 0; first < o.steps; first += o.block_steps, ++blocks) {
    Words sums[Rows][Vectors];
    const auto each = [&](auto body) PYINTERP_INLINE {
      unrolled<Rows * Vectors>([&](int n) PYINTERP_INLINE {
        body(sums[n % Rows][n / Rows], n % Rows, n / Rows * kWordLanes);
      });
    };
    each([&](Words& sum, int i, int) { sum = block_below(blocks, i, o.a_stride).start + Words{}; });
#pragma GCC unroll 1
    for (int64_t left = smaller(o.block_steps, o.steps - first); left > 0; --left) {
      each([&](Words& sum, int i, int j) PYINTERP_INLINE {
        const Words step = load(b + column_offset<float>(j, panel_size));
        sum = rounded(sum + dot_pairs(even_pair(step), pair_at(a + i * a_stride)));
        sum = rounded(sum + dot_pairs(odd_pair(step), pair_at(a + i * a_stride + 1)));
      });
      a += 2;
      b += kPanelColumns;
    }
    each([&](Words sum, int i, int j) {
      add_block(sum, block_below(blocks, i, o.a_stride).scale, o.exact, first == 0,
                totals + i * kWidestTile + j);
    });
  }
}

/// One block of two vectors of columns, split into pairs.
struct SplitPanel {
  struct Step {
    Shorts even, odd;
  };
  Step steps[kMaxBlockSteps][2];
  Words cross[2];  ///< Each column's sum of w0 * w1 + w2 * w3.
  int64_t count;

  void fill(const uint32_t* b) {
    Words sums[2] = {};
    for (int64_t p = 0; p < count; ++p, b += kPanelColumns) {
      unrolled<2>([&](int j) PYINTERP_INLINE {
        const Words step = load(b + j * kWordLanes);
        steps[p][j] = {even_pair(step), odd_pair(step)};
        sums[j] += dot_pairs(even_pair(step), odd_pair(step));
      });
    }
    unrolled<2>([&](int j) PYINTERP_INLINE { cross[j] = sums[j]; });
  }
};

template <int Rows>
void multiply_tile(const Int8Operands& o, const SplitPanel& panel, const uint32_t* a,
                   const Block* blocks, Prefetcher ahead, bool first, uint32_t* totals) {
  Words sums[Rows][2];
  const auto each = [&](auto body) PYINTERP_INLINE {
    unrolled<Rows * 2>([&](int n) PYINTERP_INLINE { body(sums[n / 2][n % 2], n / 2, n % 2); });
  };
  each([&](Words& sum, int i, int j) {
    const Block& block = block_below(blocks, i, o.a_stride);
    sum = block.start - block.cross - panel.cross[j];
  });
  const int64_t a_stride = o.a_stride;
  for (const auto *step = panel.steps, *end = step + panel.count; step != end;) {
    ahead.fetch();
    unrolled<Prefetcher::kSteps>([&](int) PYINTERP_INLINE {
      each([&](Words& sum, int i, int j) PYINTERP_INLINE {
        const Shorts even = pair_at(a + i * a_stride), odd = pair_at(a + i * a_stride + 1);
        // Unless each sum is pinned down, the compiler regroups them and runs out of registers.
        sum = rounded(sum + dot_pairs((*step)[j].even + odd, (*step)[j].odd + even));
      });
      a += 2;
      ++step;
    });
  }
  each([&](Words sum, int i, int j) {
    add_block(sum, block_below(blocks, i, o.a_stride).scale, o.exact, first,
              totals + i * kWidestTile + j * kWordLanes);
  });
}

void multiply_by_tiles(const Int8Operands& o, uint32_t* totals) {
  static constexpr decltype(&multiply_tile<1>) kShapes[kTallest] = {
      multiply_tile<1>, multiply_tile<2>, multiply_tile<3>, multiply_tile<4>};
  const EvenTiles tiles(o.rows, kTallest);

  SplitPanel panel;
  const Block* blocks = o.blocks;
  for (int64_t first = 0; first < o.steps; first += o.block_steps, ++blocks) {
    panel.count = smaller(o.block_steps, o.steps - first);
    panel.fill(o.b + first * kPanelColumns);
    Prefetcher ahead = o.prefetcher(2, first, panel.count, tiles.count);
    for (int64_t t = 0, i = 0; t < tiles.count; i += tiles.rows_of(t++), ahead.skip_tile()) {
      kShapes[tiles.rows_of(t) - 1](o, panel, o.a + i * o.a_stride + 2 * first,
                                    &block_below(blocks, i, o.a_stride), ahead, first == 0,
                                    totals + i * kWidestTile);
    }
  }
}

/// From two vectors of integers, the even and the odd pair of each four.
template <int... I>
Words as_pairs(Words x, Words y, std::integer_sequence<int, I...>) {
  const Words low = __builtin_shufflevector(x, y, (I / 2 * 4 + I % 2)...);
  const Words high = __builtin_shufflevector(x, y, (I / 2 * 4 + I % 2 + 2)...);
  return (low & 0xffff) | high << 16;
}

struct PairForm {
  static constexpr Packing kPacking = Packing::Int8;
  static constexpr int kLargest = 16383, kWordsPerStep = 2;

  static int64_t block_depth(int64_t k) { return block_size(k, 4 * kMaxBlockSteps, kInt8Block); }
  static int32_t zero_in(const Grid&) { return 0; }
  static Words start(Words sums) { return sums * -128; }

  static Words quantise(const float* x, int64_t count, float inverse, uint32_t, uint32_t* to,
                        Block& block) {
    Words sum = {}, cross = {};
    for (int64_t i = 0; i < count; i += 2 * kWordLanes, to += kWordLanes) {
      const Words first = nearest(load(x + i) * inverse);
      const Words second = nearest(load(x + i + kWordLanes) * inverse);
      const Words pairs = as_pairs(first, second, std::make_integer_sequence<int, kWordLanes>());
      store(to, pairs);
      sum += first + second;
      const auto odd_pairs = reinterpret_cast<Vec<uint64_t>>(pairs) >> 32;
      cross += dot_pairs(reinterpret_cast<Shorts>(pairs), reinterpret_cast<Shorts>(odd_pairs));
    }
    block.cross = fold_lanes<uint32_t>(cross, [](auto a, auto b) { return a + b; });
    return sum;
  }

  static int64_t width(int64_t rows) {
    return (rows == 1 ? 8 : rows == kDirectRows ? 4 : 2) * kWordLanes;
  }

  static void multiply(const Int8Operands& operands, uint32_t* sums) {
    if (operands.rows == 1) return multiply_directly<1, 8>(operands, sums);
    if (operands.rows == kDirectRows) return multiply_directly<kDirectRows, 4>(operands, sums);
    multiply_by_tiles(operands, sums);
  }
};

}  // namespace

REGISTER_DISPATCH_IF(!usable_dot_products().int8, int8_dots_stub, multiply_integers<PairForm>);

}  // namespace pyinterp::nn
