#include "kernels/ops/conv/pool_run.h"

namespace pyinterp::nn {
namespace {

/// `stride` is a constant where it can be, which turns single loads into shuffles.
template <class T>
void fold_pixels(const PoolRun run, auto stride) {
  const T* __restrict in = static_cast<const T*>(run.plane) + run.pixel;
  T* __restrict out = static_cast<T*>(run.out);
  int64_t* __restrict indices = run.indices;
  const auto beats = [](T value, T top) { return (value > top) | (value != value); };
  if (run.kind == WindowReduction::Kind::Mean) {
    for (int64_t i = 0; i < run.count; ++i) out[i] += in[i * stride];
  } else if (!indices) {
    for (int64_t i = 0; i < run.count; ++i) {
      const T value = in[i * stride], top = out[i];
      out[i] = beats(value, top) ? value : top;
    }
  } else {
    for (int64_t i = 0; i < run.count; ++i) {
      const T value = in[i * stride], top = out[i];
      const int64_t index = indices[i];
      const bool wins = beats(value, top);
      out[i] = wins ? value : top;
      indices[i] = wins | (index < 0) ? run.pixel + i * stride : index;
    }
  }
}

void pool_run(const PoolRun& run) {
  visit_real(run.dtype, [&]<class T>() {
    if (run.stride == 1) return fold_pixels<T>(run, std::integral_constant<int64_t, 1>());
    if (run.stride == 2) return fold_pixels<T>(run, std::integral_constant<int64_t, 2>());
    fold_pixels<T>(run, run.stride);
  });
}

REGISTER_DISPATCH(pool_run_stub, pool_run);

}  // namespace
}  // namespace pyinterp::nn
