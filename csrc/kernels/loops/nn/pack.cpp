// Turns the right operand of a product into panels. matmul_loops.h gives their layout.
#include "kernels/loops/nn/copy_block.h"
#include "kernels/loops/nn/tiling.h"

namespace pyinterp::nn {
namespace {

/// Copies a block of another type to a float32 panel.
template <class From>
[[gnu::noinline]] void widen_block(const From* from, const Matrix& strides, int64_t rows,
                                   int64_t columns, float* panel) {
  const bool down = strides.row_stride == 1 && strides.column_stride != 1;
  if (!down) {
    for (int64_t i = 0; i < rows; ++i, from += strides.row_stride, panel += kPanelColumns) {
      if (strides.column_stride == 1 && columns == kPanelColumns) {
        for (int64_t j = 0; j < kPanelColumns; ++j) panel[j] = from[j];
      } else {
#pragma GCC unroll 1
        for (int64_t j = 0; j < columns; ++j) panel[j] = from[j * strides.column_stride];
      }
    }
    return;
  }
  // Widening along memory and then transposing lets both use vectors.
  constexpr int64_t kRun = 64;
  float runs[kPanelColumns * kRun];
  for (int64_t first = 0; first < rows; first += kRun) {
    const int64_t count = smaller(kRun, rows - first);
    for (int64_t j = 0; j < columns; ++j) {
      const From* column = from + first + j * strides.column_stride;
      for (int64_t i = 0; i < count; ++i) runs[j * kRun + i] = column[i];
    }
    copy_block(runs, 1, kRun, count, columns, panel + first * kPanelColumns, kPanelColumns);
  }
}

/// Copies `depth` rows of `b` from (`row`, `column`) on to a panel, and pads them with zeros.
template <class T>
[[gnu::noinline]] void pack_panel(const Gemm& g, int64_t row, int64_t depth, int64_t column,
                                  T* panel) {
  const RightMatrix& b = g.b;
  const int64_t columns = smaller(kPanel<T>, g.n - column);
  if (columns < kPanel<T> && depth > 0) std::memset(panel, 0, depth * kStepBytes);
  for (const int64_t end = row + depth; columns > 0 && row < end;) {
    const int64_t run = row / b.run, within = row % b.run;
    const int64_t rows = smaller(b.run - within, end - row);
    const int64_t first = run * b.run_stride + within * b.row_stride + column * b.column_stride;
    if (b.dtype == g.dtype) {
      copy_block(at<T>(b.data, first), b.row_stride, b.column_stride, rows, columns, panel,
                 kPanel<T>);
    } else if constexpr (std::is_same_v<T, float>) {
      if (b.dtype == DType::Float16) widen_block(at<Half>(b.data, first), b, rows, columns, panel);
      if (b.dtype == DType::BFloat16)
        widen_block(at<BFloat16>(b.data, first), b, rows, columns, panel);
      if (b.dtype == DType::Int8) widen_block(at<int8_t>(b.data, first), b, rows, columns, panel);
    }
    row += rows;
    panel += rows * kPanel<T>;
  }
}

void pack_columns(const Gemm& g, int64_t row, int64_t depth, int64_t column, int64_t columns,
                  void* to) {
  visit_real(g.dtype, [&]<class T>() {
    for (int64_t j = 0; j < columns; j += kPanel<T>) {
      pack_panel(g, row, depth, column + j, static_cast<T*>(to) + j * depth);
    }
  });
}

/// Rounds to bfloat16, in the high half of each word. What is already of that type keeps its bits.
Words bfloat16_bits(Vec<float> x) {
  const auto bits = reinterpret_cast<Words>(x);
  const Words nearest_even = bits + 0x7fff + (bits >> 16 & 1);
  const Words nan = (bits & 0xffff) == 0 ? bits : bits | 0x400000;
  return (x == x ? nearest_even : nan) & 0xffff0000;
}

void encode_bfloat16(const float* panel, int64_t steps, uint32_t* to) {
  for (int64_t step = 0; step < steps; ++step) {
    const float* rows = panel + 2 * step * kPanelColumns;
    for (int j = 0; j < kPanelColumns; j += kLanes<float>) {
      const Words first = bfloat16_bits(load(rows + j));
      const Words second = bfloat16_bits(load(rows + kPanelColumns + j));
      store(to + step * kPanelColumns + j, first >> 16 | second);
    }
  }
}

void encode_int8(const float* panel, int64_t steps, bool scaled, uint32_t* to, float* scales,
                 uint32_t* sums) {
  for (int j = 0; j < kPanelColumns; j += kLanes<float>) {
    // As integers, magnitudes keep their order and a NaN is the largest, so it reaches the scale.
    Words largest = {};
    for (int64_t p = 0; p < 4 * steps; ++p) {
      const Words bits = reinterpret_cast<Words>(load(panel + p * kPanelColumns + j)) & 0x7fffffff;
      largest = bits > largest ? bits : largest;
    }
    const Vec<float> scale = scaled ? reinterpret_cast<Vec<float>>(largest) / 127 : splat(1.f);
    const Vec<float> inverse = scale >= kLeastScale ? 1 / scale : Vec<float>{};
    Words sum = {};
    for (int64_t step = 0; step < steps; ++step) {
      Words word = {};
      for (int part = 0; part < 4; ++part) {
        const Words q = nearest(load(panel + (4 * step + part) * kPanelColumns + j) * inverse);
        sum += q;
        word |= ((q + 128) & 255) << 8 * part;
      }
      store(to + step * kPanelColumns + j, word);
    }
    store(scales + j, scale);
    store(sums + j, sum);
  }
}

void pack(const Gemm& g, Packing packing, void* to) {
  const PackedShape shape{packing, g.dtype, g.k, g.n};
  if (packing == Packing::Plain) return pack_columns(g, 0, g.k, 0, shape.columns(), to);

  const int64_t depth = shape.steps() * (packing == Packing::Int8 ? 4 : 2);
  const Scratch scratch(depth * kStepBytes);
  float* const panel = scratch.data<float>();
  std::memset(panel + g.k * kPanelColumns, 0, (depth - g.k) * kStepBytes);
  const auto words_at = [&](int64_t offset) {
    return reinterpret_cast<uint32_t*>(static_cast<char*>(to) + offset);
  };
  for (int64_t j = 0; j < shape.columns(); j += kPanelColumns) {
    pack_panel(g, 0, g.k, j, panel);
    uint32_t* const words = words_at(shape.offset_of(j));
    if (packing == Packing::BFloat16) {
      encode_bfloat16(panel, shape.steps(), words);
    } else {
      encode_int8(panel, shape.steps(), g.b.dtype != DType::Int8, words,
                  reinterpret_cast<float*>(words_at(shape.scales_offset())) + j,
                  words_at(shape.sums_offset()) + j);
    }
  }
}

void copy_any_block(DType dtype, Matrix from, int64_t rows, int64_t columns, void* to,
                    int64_t stride) {
  visit_real(dtype, [&]<class T>() {
    copy_block(at<T>(from.data, 0), from.row_stride, from.column_stride, rows, columns,
               static_cast<T*>(to), stride);
  });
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

REGISTER_DISPATCH(pack_stub, pack);
REGISTER_DISPATCH(pack_columns_stub, pack_columns);
REGISTER_DISPATCH(copy_block_stub, copy_any_block);
REGISTER_DISPATCH(copy_matrix_stub, copy_matrix);

}  // namespace pyinterp::nn
