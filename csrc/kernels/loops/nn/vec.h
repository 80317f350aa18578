// Vectors as wide as the instruction set being compiled, and the maths that the loops share.
#pragma once

#include <cmath>
#include <cstring>
#include <limits>

#include "kernels/nn_loops.h"

// Setting it by hand runs one instruction set's shapes on a CPU that has only another's.
#ifndef PYINTERP_VECTOR_BYTES
#define PYINTERP_VECTOR_BYTES (16 << static_cast<int>(CpuCapability::PYINTERP_ISA))
#endif

namespace pyinterp::nn {
namespace {

constexpr int kVectorBytes = PYINTERP_VECTOR_BYTES;

template <class T, int Bytes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Bytes)));
  typedef T Unaligned __attribute__((vector_size(Bytes), aligned(alignof(T))));
};
template <class T, int Bytes = kVectorBytes>
using Vec = typename VectorOf<T, Bytes>::Type;
template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);
template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();

constexpr int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

// Subtracting zero is exact, and so folds away. Adding it is not: -0 + 0 is 0.
template <class T>
Vec<T> splat(T value) {
  return value - Vec<T>{};
}

template <int Bytes = kVectorBytes, class T>
Vec<T, Bytes> load(const T* from) {
  return *reinterpret_cast<const typename VectorOf<T, Bytes>::Unaligned*>(from);
}
template <class T, class V>
void store(T* to, V vector) {
  *reinterpret_cast<typename VectorOf<T, sizeof(V)>::Unaligned*>(to) = vector;
}

/// A whole vector of a row. With Part, it lets one loop body serve a row's last lanes too.
struct Whole {
  int64_t at;
  template <class T>
  Vec<T> get(const T* row, T = 0) const {
    return load(row + at);
  }
  template <class T>
  void put(T* row, Vec<T> vector) const {
    store(row + at, vector);
  }
};

struct Part {
  int64_t at, count;
  /// Lanes past the end of the row hold `fill`.
  template <class T>
  Vec<T> get(const T* row, T fill = 0) const {
    Vec<T> vector = splat(fill);
    for (int i = 0; i < kLanes<T> - 1; ++i) {
      if (i < count) vector[i] = row[at + i];
    }
    return vector;
  }
  template <class T>
  void put(T* row, Vec<T> vector) const {
    for (int i = 0; i < kLanes<T> - 1; ++i) {
      if (i < count) row[at + i] = vector[i];
    }
  }
};

template <class T, class Body>
[[gnu::always_inline]] inline void for_vectors(int64_t begin, int64_t end, Body body) {
  for (; begin + kLanes<T> <= end; begin += kLanes<T>) body(Whole{begin});
  if (begin < end) body(Part{begin, end - begin});
}

/// Folds the lanes of a vector with `combine`, which takes vectors of any width and scalars.
template <class T, int Bytes = kVectorBytes, class Combine>
T fold_lanes(Vec<T, Bytes> vector, Combine combine) {
  if constexpr (Bytes == 2 * sizeof(T)) {
    return combine(vector[0], vector[1]);
  } else {
    Vec<T, Bytes / 2> halves[2];
    std::memcpy(halves, &vector, Bytes);
    return fold_lanes<T, Bytes / 2>(combine(halves[0], halves[1]), combine);
  }
}

/// The sum of `term(lanes)` over a row. Short runs are added in double, so long rows stay accurate.
template <class T, class Term>
[[gnu::always_inline]] inline double sum_row(int64_t count, Term term) {
  constexpr int64_t kRun = 64 * kLanes<T>;
  double total = 0;
  for (int64_t begin = 0; begin < count; begin += kRun) {
    const int64_t end = smaller(begin + kRun, count);
    Vec<T> even{}, odd{};
    int64_t i = begin;
    for (; i + 2 * kLanes<T> <= end; i += 2 * kLanes<T>) {
      even += term(Whole{i});
      odd += term(Whole{i + kLanes<T>});
    }
    // A vector's position alone decides which sum it joins, so zeros at the end change no bit.
    for_vectors<T>(i, end, [&](auto lanes) { (lanes.at == i ? even : odd) += term(lanes); });
    total += fold_lanes<T>(even + odd, [](auto a, auto b) { return a + b; });
  }
  return total;
}

template <class V>
V relu(V x) {
  return x < 0 ? V{} : x;
}

/// c0 + x * (c1 + x * (...))
template <class... Rest>
Vec<float> polynomial(Vec<float> x, float c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(c0);
  } else {
    return polynomial(x, rest...) * x + c0;
  }
}

// Adding this rounds to an integer n, and leaves the exponent field of 2^n in the low bits.
constexpr float kRounder = 0x1.8p23f + 127;
inline Vec<float> power_of_two(Vec<float> rounded) {
  return reinterpret_cast<Vec<float>>(reinterpret_cast<Vec<uint32_t>>(rounded) << 23);
}

/// Within 2e-7 relative. It gives 0 where the result would be subnormal, and inf past 88.
inline Vec<float> exp(Vec<float> x) {
  const Vec<float> rounded = x * 1.44269504f + kRounder;
  const Vec<float> n = rounded - kRounder;
  const Vec<float> r = (x - n * 0.693359375f) + n * 2.12194440e-4f;  // ln 2 in two parts.
  const Vec<float> y =
      power_of_two(rounded) *
      polynomial(r, 1.f, 0.999999706f, 0.49999148f, 0.166676377f, 0.041898132f, 0.0082902979f);
  return x < -87.f ? Vec<float>{} : x > 88.f ? splat(kInfinity<float>) : y;
}

inline Vec<double> exp(Vec<double> x) {
  for (int i = 0; i < kLanes<double>; ++i) x[i] = std::exp(x[i]);
  return x;
}

}  // namespace
}  // namespace pyinterp::nn
