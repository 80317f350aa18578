// What the packers of every format share. kernels/weight_formats.h gives the layouts.
#pragma once

#include "kernels/loops/nn/tiling.h"
#include "kernels/parallel.h"

namespace pyinterp::nn {
namespace {

/// Calls `body(run, first, end)` for runs of columns that cover `shape`, on all idle cores. The
/// runs depend on the shape alone, and there are at most `most` of them.
template <class Body>
void for_column_runs(const PackedShape& shape, int64_t most, Body body) {
  constexpr int64_t kElementsInRun = 1 << 18, kWorkPerElement = 32;
  const int64_t panels = shape.columns() / kPanelColumns, elements = shape.columns() * shape.k;
  const int64_t runs = smaller(smaller(panels, most), elements / kElementsInRun + 1);
  parallel_for(runs, elements * kWorkPerElement, [&](int64_t run) {
    body(run, panels * run / runs * kPanelColumns, panels * (run + 1) / runs * kPanelColumns);
  });
}

/// Calls `body(run, column, panel)` with each panel of `b` as Plain float32, padded to the depth of
/// `shape`. It may overwrite the panel.
template <class Body>
void for_each_panel(const Gemm& g, const PackedShape& shape, Body body,
                    int64_t most_runs = INT64_MAX) {
  for_column_runs(shape, most_runs, [&](int64_t run, int64_t first, int64_t end) {
    const Scratch scratch(shape.depth() * kStepBytes);
    float* const panel = scratch.data<float>();
    for (int64_t column = first; column < end; column += kPanelColumns) {
      pack_columns_stub(Device::CPU, g, 0, g.k, column, kPanelColumns, panel);
      std::memset(panel + g.k * kPanelColumns, 0, (shape.depth() - g.k) * kStepBytes);
      body(run, column, panel);
    }
  });
}

template <class T>
T* bytes_on(void* start, int64_t offset) {
  return reinterpret_cast<T*>(static_cast<char*>(start) + offset);
}

}  // namespace
}  // namespace pyinterp::nn
