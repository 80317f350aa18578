// Products of integers: quantises blocks of `a`, has a form multiply them, and finishes the sums.
//
// Weights are stored with an offset, so a sum over a block is too large by that many times the sum
// of its activations. Each block carries the correction.
#pragma once

#include <utility>

#include "kernels/loops/nn/tiling.h"
#include "pyinterp/caller.h"

namespace pyinterp::nn {
namespace {

/// What is known about one block of one row of `a`.
struct Block {
  float scale;
  uint32_t start;  ///< What the form's `start` makes of the sum of its integers.
  uint32_t cross;  ///< For the form's own use.
};

/// The same block of a row further down. One stride serves rows and blocks, to save registers.
inline const Block& block_below(const Block* block, int64_t rows, int64_t a_stride) {
  return *reinterpret_cast<const Block*>(reinterpret_cast<const uint32_t*>(block) +
                                         rows * a_stride);
}

/// Some rows of `a` as integers, and the panels to multiply them by.
struct Int8Operands {
  int64_t rows;
  int64_t steps;        ///< In a panel, and for int8 in a row.
  int64_t block_steps;  ///< In a block. The last may have fewer.
  const uint32_t* a;
  int64_t a_stride;
  const Block* blocks;  ///< The first row's. Those of each row follow its integers.
  const uint32_t* b;
  /// Whether the blocks' sums are added as integers. If not, they are scaled and added as floats.
  bool exact;
  int64_t column = 0;  ///< The first of `b`.

  int64_t panel_size() const { return steps * kPanelColumns; }

  /// For tiles that are `vectors` wide, and work on `count` steps of `b` from `first` on.
  Prefetcher prefetcher(int vectors, int64_t first, int64_t count, int64_t tiles) const {
    Prefetcher ahead(count, panels_in_tile(vectors), tiles);
    const int64_t next = round_up(column + 1, kWidestTile);
    const int64_t words_on = (next - column) * steps + first * kPanelColumns;
    ahead.aim_at_group(b, 4 * words_on, 4 * panel_size(), column / kPanelColumns);
    return ahead;
  }
};

/// So many blocks are quantised together, with a lane of a vector for each.
constexpr int kBlocksAtOnce = kLanes<float>;

/// Combines each two neighbouring lanes: those of `a`, then those of `b`.
template <class Combine, int... I>
Words combine_neighbours(Words a, Words b, Combine combine, std::integer_sequence<int, I...>) {
  return combine(__builtin_shufflevector(a, b, (2 * I)...),
                 __builtin_shufflevector(a, b, (2 * I + 1)...));
}

/// Folds the lanes of each vector into one lane of the result.
template <int Count = kBlocksAtOnce, class Combine>
[[gnu::always_inline]] inline Words fold_each(const Words* vectors, Combine combine) {
  if constexpr (Count == 1) {
    return vectors[0];
  } else {
    return combine_neighbours(fold_each<Count / 2>(vectors, combine),
                              fold_each<Count / 2>(vectors + Count / 2, combine), combine,
                              std::make_integer_sequence<int, kBlocksAtOnce>());
  }
}

/// In each lane, the largest magnitude in one block of `depth` elements. There are `count` in all.
/// As integers, magnitudes keep their order and a NaN is the largest, so it reaches the scale.
[[gnu::always_inline]] inline Vec<float> largest_magnitudes(const float* x, int64_t count,
                                                            int64_t depth) {
  const auto larger = [](Words a, Words b) {
    const auto first = reinterpret_cast<Ints>(a), second = reinterpret_cast<Ints>(b);
    return reinterpret_cast<Words>(first > second ? first : second);
  };
  Words largest[kBlocksAtOnce];
  for (int block = 0; block < kBlocksAtOnce; ++block) {
    Words top = {};
    for (int64_t run = 0; run < depth && block * depth + run < count; run += kInt8Block) {
      for (int i = 0; i < kInt8Block; i += kLanes<float>) {
        top = larger(top, reinterpret_cast<Words>(load(x + block * depth + run + i)) & 0x7fffffff);
      }
    }
    largest[block] = top;
  }
  return reinterpret_cast<Vec<float>>(fold_each(largest, larger));
}

/// A form has
///   kPacking                  the format of its weights
///   start(sums)               the corrections of blocks whose integers have these sums
///   kLargest, kWordsPerStep   the largest activation, and the words that four of them take
///   block_depth(k)            how many activations share a scale
///   zero_in(grid)             the zero point that it wants added to exact activations
///   quantise(x, count, inverse, zero, to, block)   gives the integers' sum, spread over lanes
///   width(rows)               the columns that one call of multiply covers
///   multiply(operands, sums)  writes that many sums for each row, with rows kWidestTile apart
template <class Form>
class Int8Product {
 public:
  explicit Int8Product(const Gemm& g)
      : g_(g),
        grid_(g.grid),
        shape_{Form::kPacking, g.dtype, g.k, g.n},
        zero_(grid_ ? Form::zero_in(*grid_) : 0),
        k_(shape_.depth()),
        depth_(Form::block_depth(k_)),
        blocks_(ceil_div(k_, depth_)),
        // An odd number of cache lines spreads the rows over the cache's sets.
        a_stride_(round_up(words_in_row() + blocks_ * sizeof(Block) / 4, 16) | 16),
        rows_(block_size(g.m, most_rows(), kRowsInUnit)),
        copies_a_(!has_contiguous_rows(g) || k_ != g.k || g.input_scales),
        scratch_((rows_ * (kWidestTile + a_stride_) + (copies_a_ ? kRowsInUnit * k_ : 0)) * 4),
        sums_(scratch_.data<uint32_t>()),
        a_(sums_ + rows_ * kWidestTile),
        copy_(reinterpret_cast<float*>(a_ + rows_ * a_stride_)) {}

  void run() const {
    for (int64_t row = 0; row < g_.m; row += rows_) {
      const int64_t rows = smaller(rows_, g_.m - row), width = Form::width(rows);
      quantise_rows(row, rows);
      Int8Operands operands{.rows = rows,
                            .steps = shape_.steps(),
                            .block_steps = depth_ / 4,
                            .a = a_,
                            .a_stride = a_stride_,
                            .blocks = reinterpret_cast<const Block*>(a_ + words_in_row()),
                            .b = nullptr,
                            .exact = grid_ != nullptr};
      for (int64_t group = 0; group < g_.n; group += kWidestTile) {
        if (group % (8 * kWidestTile) == 0) check_interrupt();
        const int64_t columns = smaller(kWidestTile, g_.n - group);
        for (int64_t j = 0; j < columns; j += kPanelColumns) {
          __builtin_prefetch(at<float>(g_.scale, group + j));
        }
        for (int64_t j = 0; j < columns; j += width) {
          operands.column = group + j;
          operands.b =
              at<uint32_t>(g_.packed_b, column_offset<float>(group + j, operands.panel_size()));
          Form::multiply(operands, sums_ + j);
        }
        finish({sums_, kWidestTile, row, rows, group, columns});
      }
    }
  }

 private:
  static constexpr int64_t kRowsInUnit = 12;  // Every form's tile divides it.

  int64_t words_in_row() const { return k_ / 4 * Form::kWordsPerStep; }

  /// So many rows of integers fit in L2.
  int64_t most_rows() const {
    const int64_t units = (256 << 10) / (4 * a_stride_ * kRowsInUnit);
    return kRowsInUnit * (units < 4 ? 4 : smaller(units, 12));
  }

  void quantise_rows(int64_t row, int64_t rows) const {
    for (int64_t i = 0; i < rows; ++i) {
      float* const copy = copy_ + i % kRowsInUnit * k_;
      const float* x = copy;
      if (k_ == g_.k && has_contiguous_rows(g_)) {
        x = at<float>(g_.a.data, (row + i) * g_.a.row_stride);
      } else if (i % kRowsInUnit == 0) {
        read_left(g_, row + i, smaller(kRowsInUnit, rows - i), 0, g_.k, copy, k_);
      }
      for (int64_t p = g_.k; p < k_; ++p) copy[p] = 0;
      if (const float* scales = g_.input_scales) {
        float* const scaled = x == copy ? copy : copy_;  // One row stays in the cache.
        for (int64_t p = 0; p < k_; p += kLanes<float>) {
          store(scaled + p, load(x + p) * load(scales + p));
        }
        x = scaled;
      }
      quantise_row(x, a_ + i * a_stride_);
    }
  }

  /// Quantises the first kBlocksAtOnce blocks of `count` elements.
  void quantise_blocks(const float* x, int64_t count, uint32_t* to, Block* blocks) const {
    // Unlike depth_, this is a constant for a form with short blocks, and their loops unroll.
    const int64_t depth = Form::block_depth(k_);
    const Vec<float> scales =
        grid_ ? splat(grid_->step) : largest_magnitudes(x, count, depth) * (1.f / Form::kLargest);
    const Vec<float> inverses = scales >= kLeastScale ? 1 / scales : Vec<float>{};
    const uint32_t zero = zero_;
    Words sums[kBlocksAtOnce];
    for (int i = 0; i < kBlocksAtOnce; ++i) {
      const int64_t p = i * depth;
      sums[i] = p < count ? Form::quantise(x + p, smaller(depth, count - p), inverses[i], zero,
                                           to + p / 4 * Form::kWordsPerStep, blocks[i])
                          : Words{};
    }
    const Words starts = Form::start(fold_each(sums, [](Words a, Words b) { return a + b; }));
    const Vec<float> with_alpha = rounded(scales) * static_cast<float>(g_.alpha);
    for (int i = 0; i < kBlocksAtOnce && i * depth < count; ++i) {
      blocks[i].scale = with_alpha[i];
      blocks[i].start = starts[i];
    }
  }

  void quantise_row(const float* x, uint32_t* to) const {
    auto* blocks = reinterpret_cast<Block*>(to + words_in_row());
    for (int64_t p = 0; p < k_; p += kBlocksAtOnce * depth_, blocks += kBlocksAtOnce) {
      quantise_blocks(x + p, k_ - p, to + p / 4 * Form::kWordsPerStep, blocks);
    }
  }

  void finish(const Sums& sums) const {
    if (grid_) correct_exact_sums(sums);
    if (!grid_ || !grid_->integer_result) return finish_stub(Device::CPU, g_, sums);
    for (int64_t i = 0; i < sums.rows; ++i) {
      int32_t* c = static_cast<int32_t*>(g_.c) + (sums.row + i) * g_.c_stride + sums.column;
      std::memcpy(c, sums_ + i * sums.stride, sums.columns * sizeof *c);
    }
  }

  /// Takes out the zero point's share, and turns the sums into floats if those are wanted.
  void correct_exact_sums(const Sums& sums) const {
    for (int64_t j = 0; j < sums.columns; j += kLanes<float>) {
      const Words share = load(at<uint32_t>(g_.column_sums, sums.column + j)) * zero_;
      for (int64_t i = 0; i < sums.rows; ++i) {
        uint32_t* place = sums_ + i * sums.stride + j;
        const Words sum = load(place) - share;
        const auto scaled = reinterpret_cast<Words>(to_floats(sum) * grid_->step);
        store(place, grid_->integer_result ? sum : scaled);
      }
    }
  }

  const Gemm& g_;
  const Grid* const grid_;
  const PackedShape shape_;
  const uint32_t zero_;
  const int64_t k_, depth_, blocks_, a_stride_, rows_;
  const bool copies_a_;
  const Scratch scratch_;
  uint32_t *const sums_, *const a_;
  float* const copy_;
};

template <class Form>
void multiply_integers(const Gemm& g) {
  Int8Product<Form>(g).run();
}

}  // namespace
}  // namespace pyinterp::nn
