// What follows the sums of a product, and products that are too narrow for tiles.
#include "kernels/loops/nn/tiling.h"
#include "kernels/loops/nn/vector_activations.h"

namespace pyinterp::nn {
namespace {

template <class T>
[[gnu::flatten]] void finish_block(const Gemm& g, const Sums& block) {
  const T *scale = at<T>(g.scale, block.column), *bias = at<T>(g.bias, block.column);
  const T *mean = at<T>(g.norm.mean, block.column), *shift = at<T>(g.norm.shift, block.column);
  const T* norm_scale = at<T>(g.norm.scale, block.column);
  const int64_t first = block.row * g.c_stride + block.column;
  const int64_t rows = block.rows, columns = block.columns, c_stride = g.c_stride;
  T* const c = static_cast<T*>(g.c) + first;
  const bool rectifies = g.activation == Activation::Relu;

  for (int64_t i = 0; i < rows; ++i) {
    const T* sums = static_cast<const T*>(block.data) + i * block.stride;
    const T* addend = at<T>(g.addend, (block.row + i) * g.addend_stride + block.column);
    for_vectors<T>(0, columns, [&](auto lanes) {
      Vec<T> sum = lanes.get(sums);
      if (scale) sum = rounded(sum * lanes.get(scale));
      if (bias) sum += lanes.get(bias);
      if (mean) {
        const Vec<T> centred = sum - lanes.get(mean);
        sum = lanes.get(shift);
        sum = multiply_add(sum, centred, lanes.get(norm_scale));
      }
      if (addend) sum += lanes.get(addend);
      lanes.put(c + i * c_stride, rectifies ? relu(sum) : sum);
    });
  }
  if (g.activation > Activation::Relu) activate(g.activation, c, c, rows, columns, c_stride);
  for (int64_t i = 0; g.gate && i < rows; ++i) {
    const T* gate = at<T>(g.gate, first + i * c_stride);
    T* row = c + i * c_stride;
    for_vectors<T>(0, columns,
                   [&](auto lanes) { lanes.put(row, lanes.get(row) * lanes.get(gate)); });
  }
}

void finish(const Gemm& g, const Sums& block) {
  visit_real(g.dtype, [&]<class T>() { finish_block<T>(g, block); });
}

void finish_bfloat16(const Gemm& g, const Sums& block) {
  const int64_t columns = block.columns;
  const BFloat16* bias = at<BFloat16>(g.bias, block.column);
  for (int64_t i = 0; i < block.rows; ++i) {
    const int64_t row = block.row + i, first = row * g.c_stride + block.column;
    const BFloat16* addend = at<BFloat16>(g.addend, row * g.addend_stride + block.column);
    const BFloat16* gate = at<BFloat16>(g.gate, first);
    float* x = static_cast<float*>(block.data) + i * block.stride;
    for (int64_t j = 0; bias && j < columns; ++j) x[j] += bias[j];
    for (int64_t j = 0; addend && j < columns; ++j) x[j] = BFloat16(x[j]) + addend[j];
    if (g.activation != Activation::None) {
      for (int64_t j = 0; j < columns; ++j) x[j] = BFloat16(x[j]);
      activate(g.activation, x, x, 1, columns, 0);
    }
    for (int64_t j = 0; gate && j < columns; ++j) x[j] = BFloat16(x[j]) * gate[j];
    BFloat16* c = static_cast<BFloat16*>(g.c) + first;
    for (int64_t j = 0; j < columns; ++j) c[j] = x[j];
  }
}

/// The dot products of `a` with several columns, whose chains of additions overlap.
constexpr int kDots = 8;
template <class T>
[[gnu::flatten]] void add_dots(const T* a, const T* const (&columns)[kDots], int64_t begin,
                               int64_t end, double* totals) {
  Vec<T> sums[kDots] = {};
  int64_t p = begin;
  for (; p + kLanes<T> <= end; p += kLanes<T>) {
    const Vec<T> x = load(a + p);
    unrolled<kDots>(
        [&](int j) PYINTERP_INLINE { sums[j] = multiply_add(sums[j], x, load(columns[j] + p)); });
  }
  unrolled<kDots>([&](int j) PYINTERP_INLINE {
    totals[j] += fold_lanes<T>(sums[j], [](auto x, auto y) { return x + y; });
  });
  for (; p < end; ++p) {
    for (int j = 0; j < kDots; ++j) totals[j] += static_cast<double>(a[p]) * columns[j][p];
  }
}

template <class T>
void multiply_narrow(const Gemm& g) {
  constexpr int64_t kRun =
      128 * kLanes<T>;  // Runs are added in double, to keep long sums accurate.
  for (int64_t i = 0; i < g.m; ++i) {
    const T* a = at<T>(g.a.data, i * g.a.row_stride);
    double totals[2 * kDots] = {};
    if (g.n == 1) {
      const T* b = at<T>(g.b.data, 0);
      totals[0] = sum_row<T>(g.k, [&](auto lanes) { return lanes.get(a) * lanes.get(b); });
    }
    for (int64_t first = 0; g.n > 1 && first < g.n; first += kDots) {
      const T* columns[kDots];
      for (int j = 0; j < kDots; ++j) {
        columns[j] = at<T>(g.b.data, smaller(first + j, g.n - 1) * g.b.column_stride);
      }
      for (int64_t p = 0; p < g.k; p += kRun) {
        add_dots(a, columns, p, smaller(p + kRun, g.k), totals + first);
      }
    }
    T sums[2 * kDots];
    for (int64_t j = 0; j < g.n; ++j) sums[j] = static_cast<T>(totals[j] * g.alpha);
    finish(g, {sums, 0, i, 1, 0, g.n});
  }
}

void narrow_gemm(const Gemm& g) {
  visit_real(g.dtype, [&]<class T>() { multiply_narrow<T>(g); });
}

}  // namespace

REGISTER_DISPATCH(finish_stub, finish);
REGISTER_DISPATCH(finish_bfloat16_stub, finish_bfloat16);
REGISTER_DISPATCH(narrow_gemm_stub, narrow_gemm);

}  // namespace pyinterp::nn
