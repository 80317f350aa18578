// The int8 product for a CPU that has a dot product of bytes (VNNI).
//
// Activations have only 8 bits here. A language model's have outliers, which would leave few of
// those bits to the rest of a row, so each 32 get a scale of their own.
#include <utility>

#include "kernels/loops/int8/matmul.h"

namespace pyinterp::nn {
namespace {

// A tile keeps two registers for each vector: the block's integers, and the floats so far.
constexpr int kTallest = kVectorBytes == 64 ? 6 : 3;
// With so few rows, a tile is twice as wide, to read more panels at once.
constexpr int kFewRows = kVectorBytes == 64 ? 2 : 1;
constexpr int kWordLanes = kLanes<uint32_t>;

template <int Rows, int Vectors>
void multiply_tile(const Int8Operands& o, int64_t row, const Prefetcher& aim, uint32_t* out) {
  constexpr int kBlockSteps = kInt8Block / 4;
  Words sums[Rows][Vectors];
  Vec<float> totals[Rows][Vectors] = {};
  const auto each = [&](auto body) PYINTERP_INLINE {
    unrolled<Rows * Vectors>([&](int n) PYINTERP_INLINE { body(n / Vectors, n % Vectors); });
  };
  const int64_t panel_size = o.panel_size(), a_stride = o.a_stride;
  const bool exact = o.exact;
  const uint32_t *a = o.a + row * a_stride, *b = o.b;
  const Block* block = &block_below(o.blocks, row, a_stride);
  Prefetcher ahead = aim;

  for (const uint32_t* const end = b + panel_size; b != end; ++block) {
    if constexpr (Vectors == 2) ahead.fetch<kBlockSteps>();
    each([&](int i, int j) { sums[i][j] = broadcast(&block_below(block, i, a_stride).start); });
    unrolled<kBlockSteps>([&](int) PYINTERP_INLINE {
      each([&](int i, int j) PYINTERP_INLINE {
        const Words weights = load(b + column_offset<float>(j * kWordLanes, panel_size));
        sums[i][j] = add_byte_dots(sums[i][j], weights, broadcast(a + i * a_stride));
      });
      a += 1;
      b += kPanelColumns;
    });
    if (exact) [[unlikely]] {
      each([&](int i, int j) {
        const Words total = reinterpret_cast<Words>(totals[i][j]) + sums[i][j];
        totals[i][j] = reinterpret_cast<Vec<float>>(total);
      });
      continue;
    }
    each([&](int i, int j) {
      const Vec<float> scale = broadcast(&block_below(block, i, a_stride).scale);
      totals[i][j] = multiply_add(totals[i][j], to_floats(sums[i][j]), scale);
    });
  }
  each([&](int i, int j) {
    store(out + (row + i) * kWidestTile + j * kWordLanes, reinterpret_cast<Words>(totals[i][j]));
  });
}

template <int Vectors, int... Row>
void multiply_by_tiles(const Int8Operands& o, uint32_t* sums, std::integer_sequence<int, Row...>) {
  static constexpr decltype(&multiply_tile<1, Vectors>) kShapes[] = {
      multiply_tile<Row + 1, Vectors>...};
  const EvenTiles tiles(o.rows, sizeof...(Row));
  Prefetcher ahead = o.prefetcher(Vectors, 0, o.steps, tiles.count);
  for (int64_t t = 0, i = 0; t < tiles.count; i += tiles.rows_of(t++), ahead.skip_tile()) {
    kShapes[tiles.rows_of(t) - 1](o, i, ahead, sums);
  }
}

struct ByteForm {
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

  static int64_t width(int64_t rows) { return (rows <= kFewRows ? 4 : 2) * kWordLanes; }

  static void multiply(const Int8Operands& operands, uint32_t* sums) {
    if (operands.rows <= kFewRows) {
      multiply_by_tiles<4>(operands, sums, std::make_integer_sequence<int, kFewRows>());
    } else {
      multiply_by_tiles<2>(operands, sums, std::make_integer_sequence<int, kTallest>());
    }
  }
};

}  // namespace

REGISTER_DISPATCH_IF(usable_dot_products().int8, int8_gemm_stub, multiply_integers<ByteForm>);

}  // namespace pyinterp::nn
