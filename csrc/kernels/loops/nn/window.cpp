// Pooling and depthwise convolution: one window of pixels, with a lane for each channel.
#include "kernels/loops/nn/vec.h"

namespace pyinterp::nn {
namespace {

template <class T>
[[gnu::flatten]] void reduce(const WindowReduction& w) {
  const auto* image = static_cast<const T*>(w.image);
  auto* out = static_cast<T*>(w.out);
  const std::span taps = w.taps;
  const int64_t channels = w.channels;

  if (w.kind == WindowReduction::Kind::Max) {
    for_vectors<T>(0, channels, [&](auto lanes) {
      // As in ATen, the first maximum wins, and the last NaN.
      Vec<T> top = splat(-kInfinity<T>);
      decltype(top > top) winner{}, position{};
      for (const Tap& tap : taps) {
        const Vec<T> value = lanes.get(image + tap.pixel * channels);
        const auto wins = (value > top) | (value != value);
        top = wins ? value : top;
        winner = wins ? position : winner;
        position += 1;
      }
      lanes.put(out, top);
      if (!w.indices) return;
      for (int64_t i = 0, count = smaller(kLanes<T>, channels - lanes.at); i < count; ++i) {
        w.indices[lanes.at + i] = taps.empty() ? 0 : taps[winner[i]].pixel;
      }
    });
  } else if (w.kind == WindowReduction::Kind::Mean) {
    for_vectors<T>(0, channels, [&](auto lanes) {
      Vec<T> sum{};
      for (const Tap& tap : taps) sum += lanes.get(image + tap.pixel * channels);
      lanes.put(out, sum / static_cast<T>(w.divisor));
    });
  } else {
    const auto* weights = static_cast<const T*>(w.weights);
    for_vectors<T>(0, channels, [&](auto lanes) {
      Vec<T> sum{};
      for (const Tap& tap : taps) {
        sum += lanes.get(image + tap.pixel * channels) * lanes.get(weights + tap.tap * channels);
      }
      if (w.bias) sum += lanes.get(static_cast<const T*>(w.bias));
      lanes.put(out, sum);
    });
  }
}

void reduce_window(const WindowReduction& w) {
  visit_real(w.dtype, [&]<class T>() { reduce<T>(w); });
}

}  // namespace

REGISTER_DISPATCH(reduce_window_stub, reduce_window);

}  // namespace pyinterp::nn
