// A LoRA update. While decoding, each factor is read once and comes from memory, so the loops read
// it as it is stored, and widen it in registers.
#include "kernels/loops/nn/instructions.h"
#include "kernels/lora_loops.h"

namespace pyinterp::nn {
namespace {

using V = Vec<float>;
constexpr int kWidth = kLanes<float>;
// A tile's sums, and a vector of the factor for each of its columns, stay in registers.
constexpr int kTileRows = kVectorBytes == 64 ? 4 : 2, kTileColumns = 4;

template <class Wide, class Narrow>
[[gnu::always_inline]] inline Vec<Wide> extended(const void* from) {
  const auto narrow = load<kWidth * sizeof(Narrow)>(static_cast<const Narrow*>(from));
  Vec<Wide> wide;
  for (int i = 0; i < kWidth; ++i) wide[i] = narrow[i];
  return wide;
}

V widened(const float* from) { return load(from); }
V widened(const int8_t* from) {
  return __builtin_convertvector(extended<int32_t, int8_t>(from), V);
}
V widened(const BFloat16* from) {
  return reinterpret_cast<V>(extended<uint32_t, uint16_t>(from) << 16);
}
V widened(const Half* from) {
  V wide;
#if defined(PYINTERP_X86) && defined(__F16C__)
  const auto narrow = load<kVectorBytes / 2>(reinterpret_cast<const uint16_t*>(from));
  asm("vcvtph2ps %1, %0" : "=v"(wide) : "v"(narrow));
#else
  for (int i = 0; i < kWidth; ++i) wide[i] = from[i];
#endif
  return wide;
}

template <class T>
[[gnu::always_inline]] inline V read(const T* row, Whole lanes) {
  return widened(row + lanes.at);
}
template <class T>
V read(const T* row, Part lanes) {
  T padded[kWidth] = {};
  std::memcpy(padded, row + lanes.at, lanes.count * sizeof(T));
  return widened(padded);
}

// The tiles read several short rows at a time, which no hardware prefetcher follows. A burst of
// prefetch instructions is mostly dropped. So `down` is first loaded in order, and `up` is asked
// for a little at a time while `down` is multiplied.
constexpr int64_t kLine = 64, kMostAhead = 256 << 10;

void load_in_order(const void* factor, int64_t nbytes) {
  for (int64_t at = 0; at < smaller(nbytes, kMostAhead); at += kLine) {
    [[maybe_unused]] const char byte = static_cast<const volatile char*>(factor)[at];
  }
}

struct Prefetcher {
  const char *next, *end;
  int64_t lines_per_step;
  [[gnu::always_inline]] void step() {
    for (int64_t i = 0; i < lines_per_step && next < end; ++i, next += kLine) {
      __builtin_prefetch(next);
    }
  }
};

/// `hidden = x @ down.T * scales`, for the ranks from `first` on.
template <int Rows, int Ranks, class T>
[[gnu::always_inline]] inline void project_down(const LoraRows& l, const float* x, int64_t first,
                                                float* hidden, Prefetcher& up) {
  const T* down = static_cast<const T*>(l.down) + first * l.inputs;
  V sums[Rows][Ranks] = {};
  for_vectors<float>(0, l.inputs, [&](auto lanes) {
    up.step();
    V factors[Ranks];
    for (int j = 0; j < Ranks; ++j) factors[j] = read(down + j * l.inputs, lanes);
    for (int i = 0; i < Rows; ++i) {
      const V input = read(x + i * l.inputs, lanes);
      for (int j = 0; j < Ranks; ++j) sums[i][j] = multiply_add(sums[i][j], input, factors[j]);
    }
  });
  for (int i = 0; i < Rows; ++i) {
    for (int j = 0; j < Ranks; ++j) {
      const float sum = fold_lanes<float>(sums[i][j], [](auto a, auto b) { return a + b; });
      hidden[i * l.rank + first + j] = sum * l.scales[first + j];
    }
  }
}

/// Finishes `Columns` vectors of each row, of which `lanes` is the first.
template <int Rows, int Columns, class T, class Lanes>
[[gnu::always_inline]] inline void project_up(const LoraRows& l, const float* hidden, int64_t row,
                                              Lanes lanes) {
  V sums[Rows][Columns] = {};
  for (int64_t r = 0; r < l.rank; ++r) {
    const T* up = static_cast<const T*>(l.up) + r * l.outputs;
    V factors[Columns];
    for (int j = 0; j < Columns; ++j) factors[j] = read(up + j * kWidth, lanes);
    for (int i = 0; i < Rows; ++i) {
      const V weight = splat(hidden[i * l.rank + r]);
      for (int j = 0; j < Columns; ++j) sums[i][j] = multiply_add(sums[i][j], weight, factors[j]);
    }
  }
  for (int i = 0; i < Rows; ++i) {
    for (int j = 0; j < Columns; ++j) {
      const int64_t start = (row + i) * l.outputs + j * kWidth;
      V y = read(l.result + start, lanes) + sums[i][j];
      if (l.gain) y = rounded(y * read(l.gain + j * kWidth, lanes));
      if (l.shift) y += read(l.shift + j * kWidth, lanes);
      lanes.put(l.y + start, y);
    }
  }
}

template <int Rows, class T>
void update_rows(const LoraRows l, int64_t row, float* hidden) {
  const float* x = l.x + row * l.inputs;
  const auto* first = static_cast<const char*>(l.up);
  const int64_t up_bytes = row == 0 ? smaller(l.rank * l.outputs * sizeof(T), kMostAhead) : 0;
  const int64_t steps = ceil_div(l.rank, kTileColumns) * ceil_div(l.inputs, kWidth);
  Prefetcher up{first, first + up_bytes, ceil_div(up_bytes, steps * kLine)};
  int64_t r = 0;
  for (; r + kTileColumns <= l.rank; r += kTileColumns) {
    project_down<Rows, kTileColumns, T>(l, x, r, hidden, up);
  }
  for (; r < l.rank; ++r) project_down<Rows, 1, T>(l, x, r, hidden, up);

  int64_t column = 0;
  for (; column + kTileColumns * kWidth <= l.outputs; column += kTileColumns * kWidth) {
    project_up<Rows, kTileColumns, T>(l, hidden, row, Whole{column});
  }
  for_vectors<float>(column, l.outputs,
                     [&](auto lanes) { project_up<Rows, 1, T>(l, hidden, row, lanes); });
}

template <class T>
void update(const LoraRows& l) {
  load_in_order(l.down, l.rank * l.inputs * sizeof(T));
  constexpr int64_t kUsualRank = 256;
  float few[kTileRows * kUsualRank];
  const Scratch many(l.rank > kUsualRank ? kTileRows * l.rank * sizeof(float) : 0);
  float* hidden = l.rank > kUsualRank ? many.data<float>() : few;
  int64_t row = 0;
  for (; row + kTileRows <= l.rows; row += kTileRows) update_rows<kTileRows, T>(l, row, hidden);
  for (; row < l.rows; ++row) update_rows<1, T>(l, row, hidden);
}

void lora(const LoraRows& l) {
  if (l.dtype == DType::Int8) return update<int8_t>(l);
  if (l.dtype == DType::BFloat16) return update<BFloat16>(l);
  if (l.dtype == DType::Float16) return update<Half>(l);
  update<float>(l);
}

float quantize_factor(const float* from, int64_t count, int8_t* to) {
  // As integers, the magnitudes keep their order, and a NaN is the largest.
  Ints largest{};
  const auto larger = [](auto a, auto b) { return a > b ? a : b; };
  for_vectors<float>(0, count, [&](auto lanes) {
    largest = larger(largest, reinterpret_cast<Ints>(lanes.get(from)) & 0x7fffffff);
  });
  const float step = std::bit_cast<float>(fold_lanes<int32_t>(largest, larger)) / 127;
  const float inverse = step >= kLeastScale ? 1 / step : 0;
  for_vectors<float>(0, count, [&](auto lanes) {
    const auto bytes =
        __builtin_convertvector(nearest(lanes.get(from) * inverse), Vec<uint8_t, kWidth>);
    std::memcpy(to + lanes.at, &bytes, smaller(kWidth, count - lanes.at));
  });
  return step;
}

}  // namespace

REGISTER_DISPATCH(lora_stub, lora);
REGISTER_DISPATCH(quantize_factor_stub, quantize_factor);

}  // namespace pyinterp::nn
