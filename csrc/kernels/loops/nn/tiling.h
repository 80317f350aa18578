// What the products of every precision share: blocks, tiles, and reading ahead of them.
#pragma once

#include "kernels/loops/nn/instructions.h"

namespace pyinterp::nn {
namespace {

/// The columns of a panel.
template <class T>
constexpr int kPanel = kStepBytes / sizeof(T);
/// The panels that a tile reads, in whole or in part.
constexpr int panels_in_tile(int vectors) { return ceil_div(vectors * kVectorBytes, kStepBytes); }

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
#pragma GCC unroll 64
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

/// Fetches later panels while the tiles work on these, so that memory streams at an even rate.
///
/// Some cores get half as much again from four distant places at once as from one. So for each
/// panel that the tiles read of a group of four, they fetch a quarter of each panel of the next.
/// After the last group, that is the start of the weight that was packed next, and so likely is
/// used next.
class Prefetcher {
 public:
  static constexpr int kStreams = 4;
  /// A tile calls `fetch` once in this many steps, or says in how many more.
  static constexpr int kSteps = 4;

  Prefetcher() = default;
  /// For `tiles` tiles, which each read the same `steps` steps of `panels` panels.
  Prefetcher(int64_t steps, int64_t panels, int64_t tiles)
      : quarter_(steps * kStepBytes / kStreams),
        stream_bytes_(panels * quarter_),
        advance_(ceil_div(panels * kStepBytes, tiles)),
        share_(stream_bytes_ / tiles) {}

  /// For tiles on panel number `panel`. The next group starts `bytes_on` from `origin`.
  void aim_at_group(const void* origin, int64_t bytes_on, int64_t panel_bytes, int64_t panel) {
    aim(origin, bytes_on + panel % kStreams * quarter_, panel_bytes);
  }
  /// For memory in one piece, as large as what the tiles read.
  void aim_at_piece(const void* origin, int64_t bytes_on) { aim(origin, bytes_on, stream_bytes_); }
  /// Moves on to the next tile's share.
  void skip_tile() { next_ += share_; }
  /// For tiles that take `factor` times as many steps.
  void slow_down(int factor) { advance_ = ceil_div(advance_, factor); }

  template <int Steps = kSteps>
  [[gnu::always_inline]] void fetch() {
    constexpr bool kOneLineIsEnough = Steps == kSteps && kVectorBytes < kStepBytes;
    uintptr_t line = next_;
    next_ += static_cast<uintptr_t>(advance_) * Steps / kSteps;
    do {
      unrolled<kStreams>([&](int i) PYINTERP_INLINE {
        __builtin_prefetch(reinterpret_cast<const void*>(line + i * gap_));
      });
      line += kStepBytes;
    } while (!kOneLineIsEnough && line < next_);
  }

 private:
  // The address is a number because it may be past the end.
  void aim(const void* origin, int64_t bytes_on, int64_t gap) {
    next_ = reinterpret_cast<uintptr_t>(origin) + bytes_on;
    gap_ = gap;
  }

  uintptr_t next_ = 0;
  int64_t gap_ = 0, quarter_ = 0, stream_bytes_ = 0, advance_ = 0, share_ = 0;
};

/// For a tile that is the only one on its panels, and waits for memory. Unpacking narrow weights
/// keeps the CPU from reading far enough ahead by itself. So this fetches `Steps` steps of each
/// panel a little past `b`, or near the first one's `end` those of the panels that follow.
template <int Steps, int Vectors, class Word>
[[gnu::always_inline]] inline void fetch_own_panels(const Word* b, const Word* end,
                                                    int64_t panel_size) {
  constexpr int kPanels = panels_in_tile(Vectors),
                kAhead = (Vectors == 1 ? 128 : 32) * kPanel<Word>;
  const int64_t words_on = kAhead + (end - b <= kAhead ? (kPanels - 1) * panel_size : 0);
  unrolled<Steps * kPanels>([&](int n) PYINTERP_INLINE {
    const int64_t word = words_on + n % kPanels * panel_size + n / kPanels * kPanel<Word>;
    // The address is a number because it may be past the end.
    const uintptr_t line = reinterpret_cast<uintptr_t>(b) + word * sizeof(Word);
    __builtin_prefetch(reinterpret_cast<const void*>(line));
  });
}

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
