// Distances from differences. A matmul would be no faster, and would lose those of close points.
#include "kernels/iterator/chunks.h"
#include "kernels/loops/float_math.h"
#include "kernels/ops/linalg/distance.h"

namespace pyinterp::nn {
namespace {

constexpr int kTileRows = 4, kTileVectors = 2, kTileColumns = kTileVectors * kLanes<float>;
constexpr int64_t kDepth = 128;

/// Coordinates of some rows of `b`, with a lane for each row, so that no sum crosses lanes.
using Panel = float[kDepth][kTileColumns];

/// Adds the terms of `depth` coordinates to `out`, whose rows are `d.columns` apart.
template <bool kSquares>
void add_terms(const Distances& d, const float* a, int64_t rows, const Panel& panel,
               int64_t columns, int64_t depth, float* out) {
  Floats sums[kTileRows][kTileVectors] = {};
  for (int64_t k = 0; k < depth; ++k) {
    for (int i = 0; i < kTileRows; ++i) {
      const float coordinate = a[smaller(i, rows - 1) * d.width + k];
      for (int v = 0; v < kTileVectors; ++v) {
        const Floats difference = load(panel[k] + v * kLanes<float>) - coordinate;
        sums[i][v] += kSquares ? difference * difference : magnitude(difference);
      }
    }
  }
  float tile[kTileRows][kTileColumns];
  std::memcpy(tile, sums, sizeof tile);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) out[i * d.columns + j] += tile[i][j];
  }
}

void distances(const Distances& d) {
  const auto *a = static_cast<const float*>(d.a), *b = static_cast<const float*>(d.b);
  auto* out = static_cast<float*>(d.out);
  const auto add = d.p == 2 ? add_terms<true> : add_terms<false>;
  std::memset(out, 0, d.rows * d.columns * sizeof(float));
  alignas(64) Panel panel;
  for (int64_t j = 0; j < d.columns; j += kTileColumns) {
    const int64_t columns = smaller(d.columns - j, kTileColumns);
    if (columns < kTileColumns) std::memset(panel, 0, smaller(d.width, kDepth) * sizeof panel[0]);
    for (int64_t k = 0; k < d.width; k += kDepth) {
      const int64_t depth = smaller(d.width - k, kDepth), size = sizeof(float);
      char* from = reinterpret_cast<char*>(const_cast<float*>(b + j * d.width + k));
      move_elements_stub(Device::CPU, {reinterpret_cast<char*>(panel), size, sizeof panel[0]},
                         {from, d.width * size, size}, size, columns, depth);
      for (int64_t i = 0; i < d.rows; i += kTileRows) {
        add(d, a + i * d.width + k, smaller(d.rows - i, kTileRows), panel, columns, depth,
            out + i * d.columns + j);
      }
    }
  }
  if (d.p != 2) return;
  for (int64_t i = 0; i < d.rows * d.columns; ++i) out[i] = std::sqrt(out[i]);
}

REGISTER_DISPATCH(distances_stub, distances);

}  // namespace
}  // namespace pyinterp::nn
