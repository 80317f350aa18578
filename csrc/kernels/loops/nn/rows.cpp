// Softmax and normalisation: loops that make a few passes over each row.
#include "kernels/loops/nn/vec.h"

namespace pyinterp::nn {
namespace {

template <class T>
[[gnu::flatten]] void softmax_row(Softmax::Kind kind, const T* x, T* y, int64_t count) {
  // A NaN may be lost from the maximum, but it reaches the sum.
  const auto larger = [](auto a, auto b) { return a > b ? a : b; };
  Vec<T> tops = splat(-kInfinity<T>);
  for_vectors<T>(0, count, [&](auto lanes) { tops = larger(lanes.get(x, -kInfinity<T>), tops); });
  T top = fold_lanes<T>(tops, larger);
  const bool may_be_empty = kind == Softmax::Kind::Safe && top == -kInfinity<T>;
  if (may_be_empty) top = 0;

  const bool log = kind == Softmax::Kind::Log;
  double sum = sum_row<T>(count, [&](auto lanes) {
    const Vec<T> power = exp(lanes.get(x, -kInfinity<T>) - top);
    if (!log) lanes.put(y, power);
    return power;
  });
  if (may_be_empty && sum == 0) sum = 1;

  if (log) {
    const auto log_sum = static_cast<T>(std::log(sum));
    for_vectors<T>(0, count, [&](auto lanes) { lanes.put(y, lanes.get(x) - top - log_sum); });
  } else {
    const T scale = 1 / static_cast<T>(sum);
    for_vectors<T>(0, count, [&](auto lanes) { lanes.put(y, lanes.get(y) * scale); });
  }
}

void softmax(const Softmax& s) {
  visit_real(s.dtype, [&]<class T>() {
    for (int64_t i = 0; i < s.rows; ++i) {
      softmax_row(s.kind, static_cast<const T*>(s.x) + i * s.stride,
                  static_cast<T*>(s.y) + i * s.stride, s.columns);
    }
  });
}

template <class T>
[[gnu::flatten]] Moments moments_of(const T* x, int64_t rows, int64_t columns, int64_t stride) {
  const double share = 1 / static_cast<double>(rows * columns);
  double sum = 0, squares = 0;
  for (int64_t i = 0; i < rows; ++i) {
    sum += sum_row<T>(columns, [&](auto lanes) { return lanes.get(x + i * stride); });
  }
  // Centring first keeps the variance accurate when the mean is large.
  const auto mean = static_cast<T>(sum * share);
  for (int64_t i = 0; i < rows; ++i) {
    squares += sum_row<T>(columns, [&](auto lanes) {
      const Vec<T> centred = lanes.get(x + i * stride, mean) - mean;
      return centred * centred;
    });
  }
  return {sum * share, squares * share};
}

Moments moments(DType dtype, const void* x, int64_t rows, int64_t columns, int64_t stride) {
  return visit_real(dtype, [&]<class T>() {
    return moments_of(static_cast<const T*>(x), rows, columns, stride);
  });
}

void layer_norm(const LayerNorm& n) {
  visit_real(n.dtype, [&]<class T>() {
    const auto *weight = static_cast<const T*>(n.weight), *bias = static_cast<const T*>(n.bias);
    for (int64_t i = 0; i < n.rows; ++i) {
      const T* x = static_cast<const T*>(n.x) + i * n.columns;
      T* y = static_cast<T*>(n.y) + i * n.columns;
      const Moments row = moments_of(x, 1, n.columns, 0);
      const auto mean = static_cast<T>(row.mean);
      const T rstd = 1 / std::sqrt(static_cast<T>(row.variance + n.eps));
      for_vectors<T>(0, n.columns, [&](auto lanes) {
        Vec<T> value = (lanes.get(x) - mean) * rstd;
        if (weight) value *= lanes.get(weight);
        if (bias) value += lanes.get(bias);
        lanes.put(y, value);
      });
      static_cast<T*>(n.mean)[i] = mean;
      static_cast<T*>(n.rstd)[i] = rstd;
    }
  });
}

void channel_affine(const ChannelAffine& a) {
  visit_real(a.dtype, [&]<class T>() {
    const auto *x = static_cast<const T*>(a.x), *mean = static_cast<const T*>(a.mean);
    const auto *scale = static_cast<const T*>(a.scale), *shift = static_cast<const T*>(a.shift);
    auto* y = static_cast<T*>(a.y);
    for (int64_t i = 0; i < a.outer; ++i) {
      if (a.inner == 1) {
        for_vectors<T>(0, a.channels, [&](auto lanes) {
          lanes.put(y, (lanes.get(x) - lanes.get(mean)) * lanes.get(scale) + lanes.get(shift));
        });
        x += a.channels, y += a.channels;
        continue;
      }
      for (int64_t c = 0; c < a.channels; ++c, x += a.inner, y += a.inner) {
        for_vectors<T>(0, a.inner, [&, m = mean[c], s = scale[c], b = shift[c]](auto lanes) {
          lanes.put(y, (lanes.get(x) - m) * s + b);
        });
      }
    }
  });
}

}  // namespace

REGISTER_DISPATCH(softmax_stub, softmax);
REGISTER_DISPATCH(moments_stub, moments);
REGISTER_DISPATCH(layer_norm_stub, layer_norm);
REGISTER_DISPATCH(channel_affine_stub, channel_affine);

}  // namespace pyinterp::nn
