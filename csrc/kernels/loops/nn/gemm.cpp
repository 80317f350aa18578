// Matrix products: blocking for the caches, and packing. docs/internals/kernels.md explains the
// scheme.
#include "kernels/loops/nn/copy_block.h"
#include "kernels/loops/nn/gemm_tile.h"
#include "pyinterp/caller.h"

namespace pyinterp::nn {
namespace {

constexpr int64_t kMaxDepth = 384;    // An AVX2 panel this deep fits in L1.
constexpr int64_t kMaxRows = 144;     // This many rows of `a` fit in L2.
constexpr int64_t kMaxColumns = 512;  // Bounds the scratch memory for a `b` that is not packed.

/// The size of the fewest equal blocks, in multiples of `unit`, that cover `total`.
int64_t block_size(int64_t total, int64_t limit, int64_t unit) {
  return total <= limit ? total : round_up(ceil_div(total, ceil_div(total, limit)), unit);
}

/// It depends on k alone, so packing never changes the order of a sum.
int64_t block_depth(int64_t k) { return block_size(k, kMaxDepth, 16); }

template <class T>
const T* at(const void* data, int64_t offset) {
  return data ? static_cast<const T*>(data) + offset : nullptr;
}

/// Copies `depth` rows of `b` from (`row`, `column`) on to a panel, and pads them with zeros.
template <class T>
void pack_panel(const Gemm& g, int64_t row, int64_t depth, int64_t column, T* panel) {
  const RightMatrix& b = g.b;
  const int64_t columns = smaller(kPanel<T>, g.n - column);
  for (int64_t i = 0; columns < kPanel<T> && i < depth * kPanel<T>; ++i) panel[i] = 0;
  for (const int64_t end = row + depth; row < end;) {
    const int64_t run = row / b.run, within = row % b.run;
    const int64_t rows = smaller(b.run - within, end - row);
    const int64_t first = run * b.run_stride + within * b.row_stride + column * b.column_stride;
    const auto widen = [&](const auto* from) {
      for (int64_t i = 0; i < rows; ++i) {
        for (int64_t j = 0; j < columns; ++j) {
          panel[i * kPanel<T> + j] = from[i * b.row_stride + j * b.column_stride];
        }
      }
    };
    if (b.dtype == DType::Float16) {
      widen(at<Half>(b.data, first));
    } else if (b.dtype == DType::BFloat16) {
      widen(at<BFloat16>(b.data, first));
    } else {
      copy_block(at<T>(b.data, first), b.row_stride, b.column_stride, rows, columns, panel,
                 kPanel<T>);
    }
    row += rows;
    panel += rows * kPanel<T>;
  }
}

/// The panels lie in the order of their use, so that a product reads them as one stream.
template <class T>
void pack_all(const Gemm& g, T* to) {
  for (int64_t row = 0, step = block_depth(g.k); row < g.k; row += step) {
    const int64_t depth = smaller(step, g.k - row);
    for (int64_t column = 0; column < g.n; column += kPanel<T>, to += depth * kPanel<T>) {
      pack_panel(g, row, depth, column, to);
    }
  }
}

template <class T>
class Product {
 public:
  explicit Product(const Gemm& g)
      : g_(g),
        depth_(block_depth(g.k)),
        rows_(block_size(g.m, kMaxRows, kTileRows<T>)),
        columns_(g.packed_b || g.m == rows_ ? g.n : smaller(g.n, kMaxColumns)),
        copies_a_(g.a_source || (g.a.column_stride != 1 && g.k > 1)),
        // With one block of rows, each panel is used at once and never again.
        b_size_(g.packed_b ? 0 : depth_ * round_up(g.m == rows_ ? 1 : columns_, kPanel<T>)),
        scratch_((b_size_ + (copies_a_ ? rows_ * depth_ : 0)) * sizeof(T)) {}

  void run() const {
    for (int64_t column = 0; column < g_.n; column += columns_) {
      int64_t p = 0;
      do {
        for (int64_t row = 0; row < g_.m; row += rows_) {
          check_interrupt();
          multiply_block(row, column, p);
        }
      } while ((p += depth_) < g_.k);
    }
  }

 private:
  /// Adds the part of the sums from `p` on to the block of the result at (`row`, `column`).
  void multiply_block(int64_t row, int64_t column, int64_t p) const {
    const int64_t rows = smaller(rows_, g_.m - row), depth = smaller(depth_, g_.k - p);
    const bool first = p == 0, last = p + depth == g_.k;
    const Activation activation = last ? g_.activation : Activation::None;

    Tile<T> tile;
    tile.depth = depth;
    tile.c_stride = g_.c_stride;
    tile.alpha = static_cast<T>(g_.alpha);
    tile.addend_stride = first ? g_.addend_stride : g_.c_stride;
    tile.relu = activation == Activation::Relu;
    const T* a = left_block(row, rows, p, depth, tile.a_stride);

    // Even tiles keep the multipliers busy: 16 rows are 6 + 5 + 5, not 6 + 6 + 4.
    const int64_t tiles = ceil_div(rows, kTileRows<T>), height = rows / tiles,
                  taller = rows % tiles;
    // Each tile prefetches its share of the next panel, so memory streams at an even rate.
    const int64_t panel_size = depth * kPanel<T>;
    tile.ahead_step = ceil_div(kPanel<T> * sizeof(T), tiles);
    const int64_t share = tile.ahead_step * depth;

    for (int64_t j = column, end = smaller(column + columns_, g_.n); j < end; j += kPanel<T>) {
      if (g_.packed_b) {
        tile.b = at<T>(g_.packed_b, p * round_up(g_.n, kPanel<T>) + j * depth);
        tile.ahead = reinterpret_cast<uintptr_t>(tile.b + panel_size);
      } else {
        T* panel = scratch_.data<T>() + (g_.m == rows_ ? 0 : (j - column) * depth);
        if (row == 0) pack_panel(g_, p, depth, j, panel);
        tile.b = panel;
        tile.ahead = reinterpret_cast<uintptr_t>(panel + (g_.m == rows_ ? 0 : panel_size));
        if (row == 0 && g_.b.row_stride == 1 && g_.b.column_stride == depth) {
          tile.ahead = reinterpret_cast<uintptr_t>(g_.b.data) + (j + kPanel<T>)*depth * sizeof(T);
        }
      }
      const int64_t columns = smaller(kPanel<T>, g_.n - j);
      tile.scale = at<T>(g_.scale, j);
      tile.bias = first ? at<T>(g_.bias, j) : nullptr;
      for (int64_t t = 0, i = 0; t < tiles; ++t, tile.ahead += share) {
        const int64_t tile_rows = height + (t < taller);
        tile.a = a + i * tile.a_stride;
        tile.c = static_cast<T*>(g_.c) + (row + i) * g_.c_stride + j;
        tile.addend = first ? at<T>(g_.addend, (row + i) * g_.addend_stride + j) : tile.c;
        multiply(tile, tile_rows, columns);
        if (activation > Activation::Relu) {
          activate(activation, tile.c, tile.c, tile_rows, columns, g_.c_stride);
        }
        i += tile_rows;
      }
    }
  }

  /// A block of `a` with contiguous rows: in place if it has them, and otherwise a copy.
  const T* left_block(int64_t row, int64_t rows, int64_t p, int64_t depth, int64_t& stride) const {
    const T* block = at<T>(g_.a.data, row * g_.a.row_stride + p * g_.a.column_stride);
    stride = copies_a_ ? depth : g_.a.row_stride;
    if (!copies_a_) return block;
    T* copy = scratch_.data<T>() + b_size_;
    if (g_.a_source) {
      g_.a_source->read(row, rows, p, depth, copy, stride);
    } else {
      copy_block(block, g_.a.row_stride, g_.a.column_stride, rows, depth, copy, stride);
    }
    return copy;
  }

  const Gemm& g_;
  const int64_t depth_, rows_, columns_;
  const bool copies_a_;
  const int64_t b_size_;
  const Scratch scratch_;
};

/// One column would use one lane of each tile, so it is computed as dot products.
template <class T>
void multiply_by_vector(const Gemm& g) {
  const T* b = at<T>(g.b.data, 0);
  for (int64_t i = 0; i < g.m; ++i) {
    const T* a = at<T>(g.a.data, i * g.a.row_stride);
    double sum = g.alpha * sum_row<T>(g.k, [&](auto lanes) { return lanes.get(a) * lanes.get(b); });
    if (g.scale) sum *= *at<T>(g.scale, 0);
    if (g.bias) sum += *at<T>(g.bias, 0);
    if (g.addend) sum += *at<T>(g.addend, i * g.addend_stride);
    static_cast<T*>(g.c)[i * g.c_stride] = static_cast<T>(sum);
  }
}

void gemm(const Gemm& g) {
  if (g.m == 0 || g.n == 0) return;
  const bool dot_products = g.n == 1 && !g.a_source && g.a.column_stride == 1 &&
                            g.b.row_stride == 1 && g.b.run >= g.k && g.b.dtype == g.dtype &&
                            g.activation == Activation::None;
  visit_real(g.dtype,
             [&]<class T>() { dot_products ? multiply_by_vector<T>(g) : Product<T>(g).run(); });
}

void pack(const Gemm& g, void* to) {
  visit_real(g.dtype, [&]<class T>() { pack_all(g, static_cast<T*>(to)); });
}

void copy_matrix(DType dtype, Matrix from, int64_t rows, int64_t columns, void* to) {
  constexpr int64_t kSide = 64;  // Both sides of a transposed square stay in the cache.
  visit_real(dtype, [&]<class T>() {
    for (int64_t i = 0; i < rows; i += kSide) {
      for (int64_t j = 0; j < columns; j += kSide) {
        copy_block(at<T>(from.data, i * from.row_stride + j * from.column_stride), from.row_stride,
                   from.column_stride, smaller(kSide, rows - i), smaller(kSide, columns - j),
                   static_cast<T*>(to) + i * columns + j, columns);
      }
    }
  });
}

}  // namespace

REGISTER_DISPATCH(gemm_stub, gemm);
REGISTER_DISPATCH(pack_stub, pack);
REGISTER_DISPATCH(copy_matrix_stub, copy_matrix);

}  // namespace pyinterp::nn
