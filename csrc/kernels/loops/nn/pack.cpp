// Turns the right operand of a product into panels. weight_formats.h gives their layout.
#include "kernels/loops/nn/pack.h"

#include "kernels/loops/nn/copy_block.h"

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

/// Rounds to bfloat16. What is already of that type keeps its bits.
Words bfloat16_bits(Vec<float> x) {
  const auto bits = reinterpret_cast<Words>(x);
  const Words nearest_even = bits + 0x7fff + (bits >> 16 & 1);
  const Words nan = (bits & 0xffff) == 0 ? bits : bits | 0x400000;
  return (x == x ? nearest_even : nan) >> 16;
}

Words float16_bits(Vec<float> x) {
  Words bits;
  for (int i = 0; i < kLanes<float>; ++i) bits[i] = Half(x[i]).bits;
  return bits;
}

void pack_plain(const Gemm& g, void* to) {
  const PackedShape shape{Packing::Plain, g.dtype, g.k, g.n};
  for_column_runs(shape, INT64_MAX, [&](int64_t, int64_t first, int64_t end) {
    pack_columns(g, 0, g.k, first, end - first, bytes_on<char>(to, shape.offset_of(first)));
  });
}

template <Packing Halves, Words (*Bits)(Vec<float>)>
void pack_halves(const Gemm& g, void* to) {
  const RightMatrix& b = g.b;
  const bool has_whole_words = b.row_stride == 1 && b.run >= g.k && g.k % 2 == 0 &&
                               b.column_stride % 2 == 0 &&
                               reinterpret_cast<uintptr_t>(b.data) % 4 == 0;
  if (b.dtype == format_of(Halves).holds && has_whole_words) {
    return pack_plain({.dtype = DType::Float32,
                       .m = 0,
                       .n = g.n,
                       .k = g.k / 2,
                       .b = {{b.data, 1, b.column_stride / 2}}},
                      to);
  }
  const PackedShape shape{Halves, g.dtype, g.k, g.n};
  for_each_panel(g, shape, [&](int64_t, int64_t column, const float* panel) {
    uint32_t* words = bytes_on<uint32_t>(to, shape.offset_of(column));
    for (int64_t p = 0; p < g.k; p += 2, panel += 2 * kPanelColumns, words += kPanelColumns) {
      for (int j = 0; j < kPanelColumns; j += kLanes<float>) {
        store(words + j, Bits(load(panel + j)) | Bits(load(panel + kPanelColumns + j)) << 16);
      }
    }
  });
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

/// Real numbers are scaled so that each column's largest is 127, and integers are kept.
void pack_int8(const Gemm& g, void* to) {
  const PackedShape shape{Packing::Int8, g.dtype, g.k, g.n};
  for_each_panel(g, shape, [&](int64_t, int64_t column, const float* panel) {
    encode_int8(panel, shape.steps(), g.b.dtype != DType::Int8,
                bytes_on<uint32_t>(to, shape.offset_of(column)),
                bytes_on<float>(to, shape.scales_offset()) + column,
                bytes_on<uint32_t>(to, shape.sums_offset()) + column);
  });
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

REGISTER_DISPATCH(pack_plain_stub, pack_plain);
REGISTER_DISPATCH(pack_float16_stub, (pack_halves<Packing::Float16, float16_bits>));
REGISTER_DISPATCH(pack_bfloat16_stub, (pack_halves<Packing::BFloat16, bfloat16_bits>));
REGISTER_DISPATCH(pack_int8_stub, pack_int8);
REGISTER_DISPATCH(pack_columns_stub, pack_columns);
REGISTER_DISPATCH(copy_block_stub, copy_any_block);
REGISTER_DISPATCH(copy_matrix_stub, copy_matrix);

}  // namespace pyinterp::nn
