#include "kernels/ops/reduce/fold.h"

#include <limits>

#include "kernels/ops/pointwise/loops.h"

namespace pyinterp {
namespace {

template <Fold kFold, class T>
struct Folder {
  using enum Fold;
  static constexpr bool kLargest = kFold == Max || kFold == AbsMax;
  static constexpr bool kSmallest = kFold == Min || kFold == AbsMin;
  static constexpr bool kOrders = kLargest || kSmallest;
  /// A float32 sum has 29 bits to spare in a double. A float64 sum has none.
  static constexpr bool kCompensated = std::same_as<T, double> && (kFold == Sum || kFold == NanSum);
  /// Integer sums are unsigned, so that they wrap.
  using Acc = std::conditional_t<kOrders, T, std::conditional_t<kIsFloat<T>, double, uint64_t>>;

  static constexpr Acc identity() {
    using Limits = std::numeric_limits<Acc>;
    if (kFold == Max) return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
    if (kSmallest) return Limits::has_infinity ? Limits::infinity() : Limits::max();
    return kFold == Product;
  }

  static Acc term(Acc x, double mean, double power) {
    if constexpr (kFold == NanSum) return x == x ? x : 0;
    if constexpr (kFold == SquaredDeviations) return (x - mean) * (x - mean);
    if constexpr (kFold == SquareSum) return x * x;
    if constexpr (kFold == PowerSum) return std::pow(std::abs(x), power);
    if constexpr (kFold == AbsSum || kFold == AbsMax || kFold == AbsMin) return std::abs(x);
    return x;
  }

  static Acc combine(Acc a, Acc b) {
    if constexpr (kOrders) return kLargest ? larger(a, b) : smaller(a, b);
    return kFold == Product ? a * b : a + b;
  }

  static void accumulate(Acc& total, double* error, Acc x) {
    const Acc before = total, after = combine(before, x);
    if constexpr (kCompensated)
      *error += (before - (after - (after - before))) + (x - (after - before));
    total = after;
  }

  /// Independent lanes let the compiler vectorise without reordering anything itself.
  static Acc fold_run(const T* values, int64_t count, double mean, double power) {
    constexpr int kLanes = sizeof(T) == 1 ? 64 : 32;
    Acc total = identity();
    int64_t at = 0;
    if (count >= kLanes) {
      Acc lanes[kLanes];
      for (int l = 0; l < kLanes; ++l) lanes[l] = term(values[l], mean, power);
      for (at = kLanes; at + kLanes <= count; at += kLanes) {
#pragma GCC unroll 1
        for (int l = 0; l < kLanes; ++l)
          lanes[l] = combine(lanes[l], term(values[at + l], mean, power));
      }
      constexpr int kQuarter = kLanes / 4;
#pragma GCC unroll 1
      for (int l = 0; l < kQuarter; ++l) {
        lanes[l] = combine(combine(lanes[l], lanes[l + kQuarter]),
                           combine(lanes[l + 2 * kQuarter], lanes[l + 3 * kQuarter]));
      }
      for (int l = 0; l < kQuarter; ++l) total = combine(total, lanes[l]);
    }
    for (; at < count; ++at) total = combine(total, term(values[at], mean, power));
    return total;
  }

  static void function(const FoldChunk& chunk) {
    const int64_t step = chunk.accumulators.stride / sizeof(Acc), count = chunk.count;
    const double power = chunk.power;
    for (int64_t row = 0; row < chunk.rows; ++row) {
      const int64_t offset = row * chunk.accumulators.row_stride;
      auto* totals = reinterpret_cast<Acc*>(chunk.accumulators.data + offset);
      auto* companions = reinterpret_cast<double*>(chunk.companions + offset);
      const auto* values = reinterpret_cast<const T*>(chunk.values + row * chunk.row_stride);
      const auto mean = [&](int64_t i) { return kFold == SquaredDeviations ? companions[i] : 0.0; };
      const auto error = [&](int64_t i) { return kCompensated ? companions + i : nullptr; };
      const auto fold_one = [&](int64_t at, T x) {
        accumulate(totals[at], error(at), term(x, mean(at), power));
      };
      if (step == 0) {
        accumulate(*totals, error(0), fold_run(values, count, mean(0), power));
      } else if (step == 1) {
#pragma GCC ivdep
        for (int64_t i = 0; i < count; ++i) fold_one(i, values[i]);
      } else {
        for (int64_t i = 0; i < count; ++i) fold_one(i * step, values[i]);
      }
    }
  }

  static FoldLoop loop(DType input = dtype_of<T>) {
    const DType accumulator = kOrders ? input : kIsFloat<T> ? DType::Float64 : DType::Int64;
    return {function, input, accumulator, identity(), kCompensated};
  }
};

template <Fold kFold>
FoldLoop loop_for(DType dtype) {
  if constexpr (kFold == Fold::Max || kFold == Fold::Min) {
    if (dtype == DType::Bool || dtype == DType::UInt8) return Folder<kFold, uint8_t>::loop(dtype);
  }
  if constexpr (kFold < Fold::NanSum) {
    if (!is_floating(dtype)) return Folder<kFold, int64_t>::loop();
  }
  return dtype == DType::Float64 ? Folder<kFold, double>::loop() : Folder<kFold, float>::loop();
}

FoldLoop choose_fold(Fold fold, DType dtype) {
  return [&]<size_t... I>(std::index_sequence<I...>) {
    constexpr FoldLoop (*choosers[])(DType) = {loop_for<static_cast<Fold>(I)>...};
    return choosers[static_cast<size_t>(fold)](dtype);
  }(std::make_index_sequence<static_cast<size_t>(Fold::AbsMin) + 1>());
}

REGISTER_DISPATCH(choose_fold_stub, choose_fold);

}  // namespace
}  // namespace pyinterp
