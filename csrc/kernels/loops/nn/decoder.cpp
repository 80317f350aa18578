// RMS norm and rotary embedding.
#include "kernels/decoder_loops.h"
#include "kernels/loops/nn/vec.h"

namespace pyinterp::nn {
namespace {

template <class Fn>
void visit_stored(DType dtype, Fn fn) {
  if (dtype == DType::BFloat16) {
    fn.template operator()<BFloat16>();
  } else {
    fn.template operator()<float>();
  }
}

/// What storing `value` as a T leaves of it.
template <class T>
float rounded(float value) {
  return T(value);
}

void rms_norm(const RmsNorm& n) {
  visit_stored(n.dtype, [&]<class T>() {
    const auto* weight = static_cast<const T*>(n.weight);
    const int64_t columns = n.columns;
    for (int64_t i = 0; i < n.rows; ++i) {
      const float* x = n.x + i * columns;
      T* __restrict y = static_cast<T*>(n.y) + i * columns;
      const double squares =
          sum_row<float>(columns, [&](auto lanes) { return lanes.get(x) * lanes.get(x); });
      const float scale = 1 / std::sqrt(static_cast<float>(squares / columns) + n.eps);
      if (weight) {
        for (int64_t j = 0; j < columns; ++j) y[j] = weight[j] * rounded<T>(x[j] * scale);
      } else {
        for (int64_t j = 0; j < columns; ++j) y[j] = x[j] * scale;
      }
    }
  });
}

template <class T>
void rotate_half(const T* x, const T* partner, float sign, const T* cos, const T* sin,
                 T* __restrict y, int64_t count) {
  for (int64_t j = 0; j < count; ++j) {
    y[j] = rounded<T>(x[j] * cos[j]) + rounded<T>(sign * partner[j] * sin[j]);
  }
}

void rotary(const Rotary& r) {
  visit_stored(r.dtype, [&]<class T>() {
    for (int64_t i = 0; i < r.rows; ++i) {
      const T* x = static_cast<const T*>(r.x) + i * r.x_stride;
      const T* cos = static_cast<const T*>(r.cos) + i * r.cos_stride;
      const T* sin = static_cast<const T*>(r.sin) + i * r.sin_stride;
      T* y = static_cast<T*>(r.y) + i * r.y_stride;
      rotate_half(x, x + r.half, -1, cos, sin, y, r.half);
      rotate_half(x + r.half, x, 1, cos + r.half, sin + r.half, y + r.half, r.half);
    }
  });
}

}  // namespace

REGISTER_DISPATCH(rms_norm_stub, rms_norm);
REGISTER_DISPATCH(rotary_stub, rotary);

}  // namespace pyinterp::nn
