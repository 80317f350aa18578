// The int8 and int4 matmuls for a CPU that has a dot product of bytes: VNNI, or ARM's SDOT.
#include "kernels/loops/int8/int4.h"

namespace pyinterp::nn {
namespace {

// Weights are stored plus 128, which suits an instruction that takes them as unsigned.
constexpr uint32_t kFlip = kByteDotsAreSigned ? 0x80808080 : 0;

template <int Rows, int Vectors>
struct Int8Tile {
  static void multiply(const Int8Operands& o, int64_t row, const Prefetcher& aim, uint32_t* out) {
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
      if constexpr (Vectors == 1) fetch_own_panels<kBlockSteps, 1>(b, end, panel_size);
      each([&](int i, int j) { sums[i][j] = broadcast(&block_below(block, i, a_stride).start); });
      unrolled<kBlockSteps>([&](int) PYINTERP_INLINE {
        each([&](int i, int j) PYINTERP_INLINE {
          const Words weights = load(b + column_offset<float>(j * kWordLanes, panel_size)) ^ kFlip;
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
};

struct Int8Form : ByteActivations<Int8Tile> {
  static constexpr Packing kPacking = Packing::Int8;
  static Words start(Words sums) { return kByteDotsAreSigned ? Words{} : sums * -128; }
};

struct ByteDots {
  static Words add(Words sums, Words codes, Words a) { return add_byte_dots(sums, codes, a); }
  static Words total(Words sums) { return sums; }
};

}  // namespace

REGISTER_DISPATCH_IF(usable_dot_products().int8, int8_dots_stub, multiply_integers<Int8Form>);
REGISTER_DISPATCH_IF(usable_dot_products().int8, int4_dots_stub,
                     multiply_integers<Int4<ByteDots>::Form>);

}  // namespace pyinterp::nn
