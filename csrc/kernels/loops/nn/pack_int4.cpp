// Quantises a weight to int4. A vector spans columns, so each lane fits a block of its own.
//
// A few inputs of a language model carry most of its signal, and their weights are much larger
// than the rest. So each input first gets a scale, which evens out the weights and goes to the
// activations instead. That takes two thirds off SmolLM2-1.7B's divergence, with no calibration.
#include "kernels/loops/nn/pack.h"

namespace pyinterp::nn {
namespace {

using Floats = Vec<float>;
constexpr float kTopCode = 15, kTopByte = 255, kZeroUnit = 1.f / 16;

Floats clamped(Floats x, float top) {
  x = x > 0 ? x : Floats{};  // A NaN becomes 0.
  return x < top ? x : splat(top);
}

Floats nearest_float(Floats x) { return rounded(x + 0x1.8p23f) - 0x1.8p23f; }

/// Adds each input's share of its columns' sums of squares. Columns that are not finite have none.
void add_shares(const float* panel, int64_t depth, float* shares) {
  constexpr int kVectors = kPanelColumns / kLanes<float>;
  Floats inverses[kVectors];
  for (int j = 0; j < kVectors; ++j) {
    Floats total = {};
    for (int64_t p = 0; p < depth; ++p) {
      const Floats w = load(panel + p * kPanelColumns + j * kLanes<float>);
      total += w * w;
    }
    inverses[j] = total >= kLeastScale && total < kInfinity<float> ? 1 / total : Floats{};
  }
  for (int64_t p = 0; p < depth; ++p) {
    Floats share = {};
    for (int j = 0; j < kVectors; ++j) {
      const Floats w = load(panel + p * kPanelColumns + j * kLanes<float>);
      share += inverses[j] > 0 ? w * w * inverses[j] : Floats{};
    }
    shares[p] += fold_lanes<float>(share, [](auto a, auto b) { return a + b; });
  }
}

/// The root mean square of each input's weights, once every column has the same.
void find_input_scales(const Gemm& g, const PackedShape& shape, float* scales) {
  constexpr int64_t kRuns = 32;  // Each has sums of its own, so the threads change no bit.
  constexpr float kLeast = 1.f / 64;
  const int64_t depth = shape.depth();
  const Scratch scratch(kRuns * depth * sizeof(float));
  float* const shares = scratch.data<float>();
  std::memset(shares, 0, kRuns * depth * sizeof(float));
  const auto add = [&](int64_t run, int64_t, const float* panel) {
    add_shares(panel, depth, shares + run * depth);
  };
  for_each_panel(g, shape, add, kRuns);
  for (int64_t p = 0; p < depth; ++p) {
    float share = 0;
    for (int64_t run = 0; run < kRuns; ++run) share += shares[run * depth + p];
    const float scale = __builtin_sqrtf(share * g.k / g.n);
    scales[p] = scale > kLeast ? scale : kLeast;
  }
}

/// The line from codes to weights: its slope, and a point on it.
struct Fit {
  Floats step, code, weight;
};

/// Spreads the codes over a little more or less than the block's range, fits a line to each
/// choice by least squares, and keeps the closest.
Fit fit_block(const float* block) {
  Floats low = {}, high = {}, mean = {};
  for (int p = 0; p < kInt8Block; ++p) {
    const Floats w = load(block + p * kPanelColumns);
    low = w < low ? w : low;
    high = w > high ? w : high;
    mean += w * (1.f / kInt8Block);
  }
  const Floats range = high - low, inverse = range >= kLeastScale ? 1 / range : Floats{};
  Fit best{range / kTopCode, -low * inverse * kTopCode, Floats{}};
  Floats most_explained = {};
  for (const float below : {-0.3f, 0.1f, 0.5f}) {
    for (const float above : {-0.3f, 0.1f, 0.5f}) {
      const Floats slope = (kTopCode + below + above) * inverse, start = -low * slope - below;
      Floats sum = {}, squares = {}, covariance = {};
      for (int p = 0; p < kInt8Block; ++p) {
        const Floats w = load(block + p * kPanelColumns);
        const Floats code = nearest_float(clamped(w * slope + start, kTopCode));
        sum += code;
        squares += code * code;
        covariance += code * (w - mean);
      }
      const Floats code = sum * (1.f / kInt8Block), step = covariance / (squares - sum * code);
      const Floats zero = code - mean / step, explained = step * covariance;
      const auto better = explained > most_explained && explained < kInfinity<float> && zero >= 0 &&
                          zero <= kTopByte * kZeroUnit;
      most_explained = better ? explained : most_explained;
      best = {better ? step : best.step, better ? code : best.code, better ? mean : best.weight};
    }
  }
  return best;
}

/// Writes the codes of a block, and gives its `root` and `zero` in the low half of a word.
Words encode_block(const float* block, const Fit& fit, Floats column_scale, uint32_t* to) {
  Floats root = clamped(fit.step / column_scale, kTopByte * kTopByte);
  for (int j = 0; j < kLanes<float>; ++j) root[j] = __builtin_sqrtf(root[j]);
  root = nearest_float(root);
  const Floats step = root * root * column_scale;
  const Floats inverse = step >= kLeastScale ? 1 / step : Floats{};
  const Floats zero =
      nearest_float(clamped((fit.code - fit.weight * inverse) / kZeroUnit, kTopByte));
  for (int first = 0; first < kInt8Block; first += 8, to += kPanelColumns) {
    Words word = {};
    for (int p = 0; p < 8; ++p) {
      const Floats w = load(block + (first + p) * kPanelColumns);
      word |= nearest(clamped(w * inverse + zero * kZeroUnit, kTopCode)) << (p % 4 * 8 + p / 4 * 4);
    }
    store(to, word);
  }
  return nearest(root) | nearest(zero) << 8;
}

/// Encodes one vector of a panel's columns, and gives their scales.
Floats encode_columns(float* panel, int64_t depth, const float* input_scales, uint32_t* to) {
  Floats spoilt = {};  // NaN in the columns that are not finite.
  for (int64_t p = 0; p < depth; ++p) {
    const Floats w = load(panel + p * kPanelColumns) * (1 / input_scales[p]);
    store(panel + p * kPanelColumns, w);
    spoilt += w * 0.f;
  }
  constexpr int64_t kBlockFloats = kInt8Block * kPanelColumns;
  const int64_t blocks = depth / kInt8Block;
  const Scratch scratch(blocks * sizeof(Fit));
  Fit* const fits = scratch.data<Fit>();
  Floats largest = {};
  for (int64_t i = 0; i < blocks; ++i) {
    fits[i] = fit_block(panel + i * kBlockFloats);
    largest = fits[i].step > largest ? fits[i].step : largest;
  }
  const Floats scale = largest / (kTopByte * kTopByte) + spoilt;
  for (int64_t i = 0; i < blocks; i += 2, to += kInt4Steps * kPanelColumns) {
    const auto encode = [&](int64_t half) {
      return encode_block(panel + (i + half) * kBlockFloats, fits[i + half], scale,
                          to + (1 + 4 * half) * kPanelColumns);
    };
    store(to, encode(0) | encode(1) << 16);
  }
  return scale;
}

void pack_int4(const Gemm& g, void* to) {
  const PackedShape shape{Packing::Int4, g.dtype, g.k, g.n};
  float* const scales = bytes_on<float>(to, shape.scales_offset());
  float* const input_scales = bytes_on<float>(to, shape.input_scales_offset());
  find_input_scales(g, shape, input_scales);
  for_each_panel(g, shape, [&](int64_t, int64_t column, float* panel) {
    uint32_t* const words = bytes_on<uint32_t>(to, shape.offset_of(column));
    for (int j = 0; j < kPanelColumns; j += kLanes<float>) {
      store(scales + column + j, encode_columns(panel + j, shape.depth(), input_scales, words + j));
    }
  });
}

}  // namespace

REGISTER_DISPATCH(pack_int4_stub, pack_int4);

}  // namespace pyinterp::nn
