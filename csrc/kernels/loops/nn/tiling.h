// What the products of every precision share: blocks, tiles, and reading ahead of them.
#pragma once

#include "kernels/loops/nn/instructions.h"

namespace pyinterp::nn {
namespace {

/// The columns of a panel.
template <class T>
constexpr int kPanel = kStepBytes / sizeof(T);
/// Most tiles are two vectors wide, which is this many whole panels or part of one.
constexpr int kPanelsInTile = ceil_div(2 * kVectorBytes, kStepBytes);

/// The size of the fewest equal blocks, in multiples of `unit`, that cover `total`.
inline int64_t block_size(int64_t total, int64_t limit, int64_t unit) {
  return total <= limit ? total : round_up(ceil_div(total, ceil_div(total, limit)), unit);
}

template <class T>
const T* at(const void* data, int64_t offset) {
  return data ? static_cast<const T*>(data) + offset : nullptr;
}

/// Where a column's first word lies, among panels that are `panel_size` words apart.
template <class T>
[[gnu::always_inline]] inline int64_t column_offset(int64_t column, int64_t panel_size) {
  return column / kPanel<T> * panel_size + column % kPanel<T>;
}

/// Calls `body(i)` for each i below Count, unrolled, so that arrays indexed by it stay in
/// registers.
template <int Count, class Body>
[[gnu::always_inline]] inline void unrolled(Body body) {
#pragma GCC unroll 32
  for (int i = 0; i < Count; ++i) body(i);
}
#define PYINTERP_INLINE __attribute__((always_inline))

/// Even tiles keep the multipliers busy: 16 rows are 6 + 5 + 5, not 6 + 6 + 4.
struct EvenTiles {
  EvenTiles(int64_t rows, int64_t tallest)
      : count(ceil_div(rows, tallest)), height(rows / count), taller(rows % count) {}
  int64_t rows_of(int64_t tile) const { return tile < taller ? height + 1 : height; }

  int64_t count, height, taller;
};

/// Fetches the next panels while the tiles work on these, so that memory streams at an even rate.
/// A core gets half as much again from four places at once as from one, so it takes the quarters of
/// a panel in turn.
class Prefetcher {
 public:
  /// A tile calls `fetch` once in this many steps.
  static constexpr int kSteps = 4;

  Prefetcher() = default;
  Prefetcher(int64_t steps, int64_t tiles, int64_t panel_bytes)
      : quarter_(steps * kStepBytes / kSteps),
        advance_(ceil_div(kStepBytes, tiles)),
        panel_bytes_(panel_bytes) {}

  /// The address is a number because it may be past the end.
  void aim(const void* panel, int64_t bytes_on) {
    next_ = reinterpret_cast<uintptr_t>(panel) + bytes_on;
  }
  /// Moves on to the next tile's share.
  void skip_tile() { next_ += quarter_ / kStepBytes * advance_; }

  [[gnu::always_inline]] void fetch() {
    unrolled<kPanelsInTile * kSteps>([&](int i) PYINTERP_INLINE {
      const uintptr_t address = next_ + i / kSteps * panel_bytes_ + i % kSteps * quarter_;
      __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
    });
    next_ += advance_;
  }

 private:
  uintptr_t next_ = 0;
  int64_t quarter_ = 0, advance_ = 0, panel_bytes_ = 0;
};

/// Copies a block of a product's `a` to rows that are `stride` apart.
template <class T>
void read_left(const Gemm& g, int64_t row, int64_t rows, int64_t p, int64_t depth, T* to,
               int64_t stride) {
  if (g.a_source) return g.a_source->read(g.first_row + row, rows, p, depth, to, stride);
  Matrix block = g.a;
  block.data = at<T>(g.a.data, row * g.a.row_stride + p * g.a.column_stride);
  copy_block_stub(Device::CPU, g.dtype, block, rows, depth, to, stride);
}

inline bool has_contiguous_rows(const Gemm& g) {
  return !g.a_source && (g.a.column_stride == 1 || g.k <= 1);
}

}  // namespace
}  // namespace pyinterp::nn
