// Each transform is one of a line, applied down the columns and then along the rows.
#include "kernels/loops/nn/vec.h"
#include "kernels/winograd_loops.h"

namespace pyinterp::nn {
namespace {

using V = Vec<float>;

struct Four {
  V at[4];
};
Four spread(V a, V b, V c, V d) { return {{a - c, b + c, c - b, b - d}}; }

struct Two {
  V at[2];
};
Two gather(V a, V b, V c, V d) { return {{a + b + c, b - c - d}}; }

// The channels are a multiple of any vector's lanes.
void transform_input(const float* const* pixels, int64_t channels, float* terms, int64_t stride) {
  for (int64_t c = 0; c < channels; c += kLanes<float>) {
    Four columns[4];
    for (int j = 0; j < 4; ++j) {
      const auto pixel = [&](int i) { return load(pixels[4 * i + j] + c); };
      columns[j] = spread(pixel(0), pixel(1), pixel(2), pixel(3));
    }
    for (int i = 0; i < 4; ++i) {
      const Four row =
          spread(columns[0].at[i], columns[1].at[i], columns[2].at[i], columns[3].at[i]);
      for (int j = 0; j < 4; ++j) store(terms + (4 * i + j) * stride + c, row.at[j]);
    }
  }
}

bool transform_output(const float* products, int64_t stride, int64_t channels, float* pixels) {
  V zero_or_nan{};
  for (int64_t c = 0; c < channels; c += kLanes<float>) {
    Two columns[4];
    for (int j = 0; j < 4; ++j) {
      const auto product = [&](int i) { return load(products + (4 * i + j) * stride + c); };
      columns[j] = gather(product(0), product(1), product(2), product(3));
    }
    for (int i = 0; i < 2; ++i) {
      const Two row =
          gather(columns[0].at[i], columns[1].at[i], columns[2].at[i], columns[3].at[i]);
      for (int j = 0; j < 2; ++j) store(pixels + (2 * i + j) * channels + c, row.at[j]);
      zero_or_nan += (row.at[0] + row.at[1]) * 0;
    }
  }
  for (int lane = 0; lane < kLanes<float>; ++lane) {
    if (zero_or_nan[lane] != 0) return false;
  }
  return true;
}

}  // namespace

REGISTER_DISPATCH(winograd_input_stub, transform_input);
REGISTER_DISPATCH(winograd_output_stub, transform_output);

}  // namespace pyinterp::nn
