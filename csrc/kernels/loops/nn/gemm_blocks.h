// Cuts a floating-point product into blocks for the caches, and those into tiles.
#pragma once

#include "kernels/loops/nn/gemm_tile.h"
#include "pyinterp/caller.h"

namespace pyinterp::nn {
namespace {

// With AVX-512, panels come from L2 as fast as tiles use them. Otherwise one must fit in L1.
constexpr int64_t kMaxDepth = kVectorBytes == 64 ? 768 : 384;
constexpr int64_t kMaxRows = 144;  // This many rows of `a` fit in L2.
// Bounds the scratch memory for a `b` that is not packed.
constexpr int64_t kMaxColumns = 512 * 384 / kMaxDepth;

/// Its tiles are `Vectors` wide.
template <class Form, int Vectors>
class Product {
  using T = typename Form::Real;
  static constexpr int kTileRows = tile_rows<T>(Vectors), kTileColumns = Vectors * kLanes<T>;
  /// The columns of the panels that are packed, or fetched, at one time.
  static constexpr int64_t kGroup = panels_in_tile(Vectors) * kPanel<T>;
  /// From this many rows on, the first tile leaves narrow weights widened for the others.
  static constexpr int64_t kRowsToWiden = 2 * kTileRows + 1;

 public:
  explicit Product(const Gemm& g)
      : g_(g),
        // A term's position alone decides its block, so zeros at the end of a sum change no bit.
        depth_(smaller(g.k, kMaxDepth)),
        rows_(block_size(g.m, kMaxRows, kTileRows)),
        packed_size_(PackedShape{Form::kPacking, g.dtype, g.k, g.n}.steps() * kPanel<T>),
        copies_a_(!has_contiguous_rows(g) || g.k % Form::kDepth != 0 || Form::kRoundsLeft),
        a_stride_(copies_a_ ? round_up(depth_, Form::kDepth) : g.a.row_stride),

        b_size_(round_up(depth_, Form::kDepth) * columns_in_scratch()),
        scratch_((b_size_ + (copies_a_ ? (rows_ + 1) * a_stride_ : 0)) * sizeof(T)),
        starts_from_c_(g.addend == g.c) {
    if (starts_from_c_) g_.addend = nullptr;
  }

  void run() const {
    if (!g_.packed_b) return run_packing();
    const int64_t first = g_.m == 1 && !starts_from_c_ ? run_lone_row() : 0;
    for (int64_t row = 0; first < g_.n && row < g_.m; row += rows_) {
      for (int64_t p = 0; p < g_.k; p += depth_) multiply_block(row, first, g_.n, p);
    }
  }

 private:
  int64_t columns_in_scratch() const {
    if (g_.packed_b) return Form::kParts > 1 && g_.m >= kRowsToWiden ? kGroup : 0;
    // With one block of rows, each panel is used at once and never again.
    return g_.m == rows_ ? kGroup : round_up(smaller(g_.n, kMaxColumns), kGroup);
  }

  /// Packs `b` on the way. Each part of it serves all the rows before the next is packed.
  void run_packing() const {
    const int64_t columns = g_.m == rows_ ? g_.n : kMaxColumns;
    for (int64_t column = 0; column < g_.n; column += columns) {
      int64_t p = 0;
      do {
        for (int64_t row = 0; row < g_.m; row += rows_) {
          multiply_block(row, column, smaller(column + columns, g_.n), p);
        }
      } while ((p += depth_) < g_.k);
    }
  }

  /// Computes as many columns as its tiles cover, and returns their number.
  int64_t run_lone_row() const {
    if constexpr (std::is_same_v<T, float>) {
      constexpr int64_t kRun = 8 * kWidestTile;  // Columns that are finished together.
      const int64_t width = kLoneRowVectors * kLanes<T>;
      const int64_t padded = PackedShape{Form::kPacking, g_.dtype, g_.k, g_.n}.columns();
      const int64_t end = smaller(padded / width * width, g_.n);

      const int64_t whole_stride = round_up(g_.k, Form::kDepth);
      const Scratch copy(copies_a_ ? 2 * whole_stride * sizeof(T) : 0);
      alignas(kVectorBytes) T sums[kRun];
      Tile<T> tile{.steps = 0,
                   .a = nullptr,
                   .a_stride = copies_a_ ? whole_stride : g_.a.row_stride,
                   .b = nullptr,
                   .panel_size = packed_size_,
                   .c = nullptr,
                   .c_stride = kRun,
                   .alpha = static_cast<T>(g_.alpha),
                   .partial_stride = kRun};
      const T* a = left_block(0, 1, 0, g_.k, copy.data<T>(), whole_stride);
      for (int64_t run = 0; run < end; run += kRun) {
        check_interrupt();
        const int64_t columns = smaller(kRun, end - run);
        for (int64_t j = 0; j < columns; j += width) {
          tile.c = sums + j;
          tile.panel_end = packed_panel(0, run + j) + packed_size_;
          for (int64_t p = 0; p < g_.k; p += depth_) {
            tile.steps = ceil_div(smaller(depth_, g_.k - p), Form::kDepth);
            tile.a = a + p / Form::kDepth * Form::kParts;
            tile.b = packed_panel(p, run + j);
            tile.partial = p > 0 ? tile.c : nullptr;
            multiply_tile<Form, 1, kLoneRowVectors, TileKind::LoneRow>(tile);
          }
        }
        finish_stub(Device::CPU, g_, {sums, kRun, 0, 1, run, columns});
      }
      return end;
    }
    return 0;
  }

  /// Adds the part of the sums from `p` on to a block of the result.
  void multiply_block(int64_t row, int64_t first, int64_t end, int64_t p) const {
    check_interrupt();
    const int64_t rows = smaller(rows_, g_.m - row), depth = smaller(depth_, g_.k - p);
    const int64_t steps = ceil_div(depth, Form::kDepth);
    const int64_t panel_size = g_.packed_b ? packed_size_ : depth * kPanel<T>;
    const T* a = left_block(row, rows, p, depth, scratch_.data<T>() + b_size_, a_stride_);
    const EvenTiles tiles(rows, kTileRows);
    const bool continues = p > 0 || starts_from_c_, last = p + depth == g_.k;
    const bool widens = Form::kParts > 1 && rows >= kRowsToWiden && tiles.rows_of(0) == kTileRows;
    const Tile<T> first_tile{.steps = steps,
                             .a = a,
                             .a_stride = a_stride_,
                             .b = nullptr,
                             .panel_size = panel_size,
                             .c = nullptr,
                             .c_stride = 0,
                             .alpha = static_cast<T>(g_.alpha),
                             .ahead = Prefetcher(steps, panels_in_tile(Vectors), tiles.count),
                             .row = row,
                             .widened = scratch_.data<T>(),
                             .widened_size = steps * Form::kDepth * kPanel<T>};

    for (int64_t group = first; group < end; group += kGroup) {
      const T* panels =
          g_.packed_b ? packed_panel(p, group) : pack_group(row, first, group, p, depth);
      for (int64_t j = group; j < smaller(group + kGroup, end); j += kTileColumns) {
        Tile<T> tile = first_tile;
        tile.b = panels + (j - group);
        tile.column = j;
        aim_past(tile.ahead, panels, row, group, p, depth);
        for (int64_t t = 0; t < tiles.count; ++t) {
          const int64_t tile_rows = tiles.rows_of(t);
          multiply_into_c(choose_tile(tile_rows, widens, t), tile, tile_rows, continues, last);
          if (widens && t == 0) use_widened(tile);
          tile.ahead.skip_tile();
          tile.row += tile_rows;
          if (t + 1 < tiles.count) tile.a += tile_rows * a_stride_;
        }
      }
    }
  }

  static TileFunction<Form> choose_tile(int64_t rows, bool widens, int64_t index) {
    if constexpr (Form::kParts > 1) {
      if (widens && index == 0) return multiply_tile<Form, kTileRows, Vectors, TileKind::Widening>;
      if (widens) return usual_tile<PlainForm<T>, Vectors>(rows);
    }
    return usual_tile<Form, Vectors>(rows);
  }

  static void use_widened(Tile<T>& tile) {
    tile.b = tile.widened;
    tile.panel_size = tile.widened_size;
    tile.steps *= Form::kDepth;
    tile.ahead.slow_down(Form::kDepth);
  }

  /// Runs a tile. Between blocks of k, `c` holds the sums so far.
  [[gnu::always_inline]] void multiply_into_c(TileFunction<Form> multiply, Tile<T>& tile,
                                              int64_t rows, bool continues, bool last) const {
    constexpr int64_t kWidth = kTileColumns;
    const int64_t columns = smaller(kWidth, g_.n - tile.column);
    T* const c = static_cast<T*>(g_.c) + tile.row * g_.c_stride + tile.column;
    const bool simple_end = g_.activation <= Activation::Relu && !g_.gate;
    const bool in_place = columns == kWidth && (!last || simple_end);

    alignas(kVectorBytes) T sums[kTileRows * kWidth];
    tile.c = in_place ? c : sums;
    tile.c_stride = in_place ? g_.c_stride : kWidth;
    tile.finishes = in_place && last ? &g_ : nullptr;
    tile.partial = continues ? c : nullptr;
    tile.partial_stride = g_.c_stride;
    if (continues && columns < kWidth) {  // Whole vectors would pass the end of the row.
      std::memset(sums, 0, sizeof sums);
      copy_block_stub(Device::CPU, g_.dtype, {c, g_.c_stride, 1}, rows, columns, sums, kWidth);
      tile.partial = sums;
      tile.partial_stride = kWidth;
    }
    multiply(tile);
    if (in_place) return;
    if (last)
      return finish_stub(Device::CPU, g_, {sums, kWidth, tile.row, rows, tile.column, columns});
    copy_block_stub(Device::CPU, g_.dtype, {sums, kWidth, 1}, rows, columns, c, g_.c_stride);
  }

  int64_t packed_offset(int64_t p, int64_t column) const {
    return column_offset<T>(column, packed_size_) + p / Form::kDepth * kPanel<T>;
  }
  const T* packed_panel(int64_t p, int64_t column) const {
    return at<T>(g_.packed_b, packed_offset(p, column));
  }

  /// The panels of a `b` that is not packed. The first block of rows makes them.
  const T* pack_group(int64_t row, int64_t first, int64_t column, int64_t p, int64_t depth) const {
    T* panels = scratch_.data<T>() + (g_.m == rows_ ? 0 : (column - first) * depth);
    if (row == 0) pack_columns_stub(Device::CPU, g_, p, depth, column, kGroup, panels);
    return panels;
  }

  /// Aims at the memory that later columns need, for the tiles on `panels`.
  void aim_past(Prefetcher& ahead, const T* panels, int64_t row, int64_t column, int64_t p,
                int64_t depth) const {
    if (g_.packed_b) {
      constexpr int64_t kColumns = Prefetcher::kStreams * kPanel<T>;
      const int64_t next = (column / kColumns + 1) * kColumns;
      int64_t next_p = p, next_column = next;
      if (next >= g_.n) {
        const bool is_last = p + depth == g_.k && row + rows_ >= g_.m;
        next_p = p + depth < g_.k ? p + depth : 0;
        next_column = is_last ? next : 0;
      }
      ahead.aim_at_group(g_.packed_b, packed_offset(next_p, next_column) * sizeof(T),
                         packed_size_ * sizeof(T), column / kPanel<T>);
    } else if (row == 0 && g_.b.row_stride == 1 && g_.b.column_stride == depth) {
      ahead.aim_at_piece(g_.b.data, (column + kGroup) * depth * item_size(g_.b.dtype));
    } else {
      ahead.aim_at_piece(panels, g_.m == rows_ ? 0 : kGroup * depth * sizeof(T));
    }
  }

  /// A block of `a` as tiles read it: in place if it can be, and otherwise in `copy`, which has
  /// room for one row more.
  const T* left_block(int64_t row, int64_t rows, int64_t p, int64_t depth, T* copy,
                      int64_t stride) const {
    if (!copies_a_) return at<T>(g_.a.data, row * g_.a.row_stride + p);
    const T* from = copy + (Form::kRoundsLeft ? stride : 0);
    int64_t from_stride = stride;
    if (Form::kRoundsLeft && has_contiguous_rows(g_)) {
      from = at<T>(g_.a.data, row * g_.a.row_stride + p);
      from_stride = g_.a.row_stride;
    } else {
      read_left(g_, row, rows, p, depth, const_cast<T*>(from), stride);
    }
    for (int64_t i = 0; i < rows; ++i) {
      if constexpr (Form::kRoundsLeft) {
        Form::round_row(from + i * from_stride, depth, copy + i * stride);
      } else {
        for (int64_t j = depth; j % Form::kDepth != 0; ++j) copy[i * stride + j] = 0;
      }
    }
    return copy;
  }

  Gemm g_;
  const int64_t depth_, rows_, packed_size_;
  const bool copies_a_;
  const int64_t a_stride_, b_size_;
  const Scratch scratch_;
  const bool starts_from_c_;
};

template <class Form>
void multiply_in_form(const Gemm& g) {
  if (g.m == 0 || g.n == 0) return;
  // The wider tile needs a fifth fewer instructions, which counts when two threads share a core.
  if constexpr (kVectorBytes == 64 && sizeof(typename Form::Real) == 4 && Form::kParts <= 2) {
    const int64_t padded = PackedShape{Form::kPacking, g.dtype, g.k, g.n}.columns();
    // Few rows wait for memory, and one tile reads it more evenly than two.
    const bool needs_the_taller = g.m > tile_rows<float>(4) && g.m <= tile_rows<float>(2);
    if (padded % kWidestTile == 0 && !needs_the_taller) return Product<Form, 4>(g).run();
  }
  Product<Form, 2>(g).run();
}

}  // namespace
}  // namespace pyinterp::nn
