// The innermost loop of a floating-point product: a tile of the result, held in registers.
#pragma once

#include <utility>

#include "kernels/loops/nn/tiling.h"

namespace pyinterp::nn {
namespace {

/// A *form* says how a tile multiplies a step of its panels. This one is for Plain panels, and the
/// others change what they need to.
template <class T>
struct PlainForm {
  using Real = T;
  static constexpr Packing kPacking = Packing::Plain;
  /// The elements down k in a word of a panel, and the multiply-adds that a word takes.
  static constexpr int kDepth = 1, kParts = 1;
  /// Whether `a` is first rounded to bfloat16, two to a word.
  static constexpr bool kRoundsLeft = false;

  static Vec<T> part(Vec<T> words, int) { return words; }
  static void add(Vec<T>& sum, Vec<T> a, Vec<T> b) { sum = multiply_add(sum, a, b); }
};

// Six rows of two vectors fill 16 registers. AVX-512 has 32, for six rows of four, or else eight
// of two. float64 gets fewer shapes because each one costs compile time.
template <class T>
constexpr int tile_rows(int vectors) {
  if (sizeof(T) == 8) return 4;
  return kVectorBytes == 64 && vectors == 2 ? 8 : 6;
}

// A product of one row waits for memory. Its tile reads up to four panels at once, and the CPU's
// own prefetcher follows those best if left alone, except for 16-bit weights with AVX-512.
constexpr int kLoneRowVectors = kVectorBytes == 64 ? 4 : 8;

enum class TileKind {
  Usual,
  LoneRow,
  Widening,  ///< It also leaves its panels as Plain ones, for the tiles after it.
};

/// `c = a @ b * alpha + partial` on a few rows. Each element is one chain of multiply-adds in the
/// order of k, whatever the tile's shape.
template <class T>
struct Tile {
  int64_t steps;
  const T* a;
  int64_t a_stride;
  const T* b;
  int64_t panel_size;
  T* c;
  int64_t c_stride;
  T alpha;
  const T* partial = nullptr;
  int64_t partial_stride = 0;
  Prefetcher ahead = {};
  /// If set, the tile also does the work of finish_stub, to the same bits. The product has no gate,
  /// and no activation but relu.
  const Gemm* finishes = nullptr;
  int64_t row = 0, column = 0;
  /// Where a Widening tile leaves its panels.
  T* widened = nullptr;
  int64_t widened_size = 0;
  /// Where a LoneRow tile's first panel ends.
  const T* panel_end = nullptr;
};

template <class Form, int Rows, int Vectors, TileKind Kind = TileKind::Usual>
[[gnu::noinline]] void multiply_tile(const Tile<typename Form::Real>& tile) {
  using T = typename Form::Real;
  constexpr bool kLone = Kind == TileKind::LoneRow;
  constexpr int64_t kRun = kLone ? 1 << 20 : Prefetcher::kSteps;
  Vec<T> sums[Rows][Vectors] = {};
  const auto each = [&](auto body) PYINTERP_INLINE {
    unrolled<Rows * Vectors>([&](int n) PYINTERP_INLINE {
      body(sums[n / Vectors][n % Vectors], n / Vectors, n % Vectors * kLanes<T>);
    });
  };
  const Gemm* const g = kLone ? nullptr : tile.finishes;
  const T* const addend = g ? at<T>(g->addend, tile.row * g->addend_stride + tile.column) : nullptr;
  for (int i = 0; !kLone && i < Rows; ++i) {
    for (int j = 0; j < Vectors * kLanes<T>; j += kPanel<T>) {
      __builtin_prefetch(tile.c + i * tile.c_stride + j);
      if (addend) __builtin_prefetch(addend + i * g->addend_stride + j);
    }
  }

  const T* a = tile.a;
  const T* b = tile.b;
  const int64_t a_stride = tile.a_stride, panel_size = tile.panel_size;
  T* widened = tile.widened;
  const int64_t widened_size = tile.widened_size;
  const auto weights = [&](int vector, int part) PYINTERP_INLINE {
    return Form::part(load(b + column_offset<T>(vector * kLanes<T>, panel_size)), part);
  };
  const auto add = [&](int i, int vector, int part) PYINTERP_INLINE {
    Form::add(sums[i][vector], broadcast(a + i * a_stride + part), weights(vector, part));
  };
  // Each order uses up the operand that has more vectors first, so that fewer are held at once.
  const auto lone_step = [&](int n) PYINTERP_INLINE { add(0, n / Form::kParts, n % Form::kParts); };
  const auto tall_step = [&](int part) PYINTERP_INLINE {
    unrolled<Rows * Vectors>([&](int n) PYINTERP_INLINE { add(n / Vectors, n % Vectors, part); });
    if constexpr (Kind == TileKind::Widening) {
      Vec<T> wide[Vectors];
      unrolled<Vectors>([&](int j) PYINTERP_INLINE { wide[j] = weights(j, part); });
      unrolled<Vectors>([&](int j) PYINTERP_INLINE {
        store(widened + column_offset<T>(j * kLanes<T>, widened_size), wide[j]);
      });
      widened += kPanel<T>;
    }
  };
  Prefetcher ahead = tile.ahead;
  // If the steps are unrolled, or appear twice, the compiler no longer keeps the sums in registers.
  for (int64_t left = tile.steps; left > 0; left -= kRun) {
    if constexpr (!kLone) ahead.fetch();
#pragma GCC unroll 1
    for (const T* end = b + smaller(left, kRun) * kPanel<T>; b != end; b += kPanel<T>) {
      if constexpr (kLone) {
        if constexpr (kVectorBytes == 64 && Form::kParts == 2) {
          fetch_own_panels<1, Vectors>(b, tile.panel_end, panel_size);
        }
        unrolled<Vectors * Form::kParts>(lone_step);
      } else {
        unrolled<Form::kParts>(tall_step);
      }
      a += Form::kParts;
    }
  }

  if (tile.alpha != 1) each([&](Vec<T>& sum, int, int) { sum = rounded(sum * tile.alpha); });
  if (tile.partial) {
    each([&](Vec<T>& sum, int i, int j) {
      sum += load(tile.partial + i * tile.partial_stride + j);
    });
  }
  if (g) {
    const auto of_column = [&](const void* vector, int j) PYINTERP_INLINE {
      return load(static_cast<const T*>(vector) + tile.column + j);
    };
    if (g->scale)
      each([&](Vec<T>& sum, int, int j) { sum = rounded(sum * of_column(g->scale, j)); });
    if (g->bias) each([&](Vec<T>& sum, int, int j) { sum += of_column(g->bias, j); });
    if (g->norm.mean) {
      each([&](Vec<T>& sum, int, int j) {
        const Vec<T> centred = sum - of_column(g->norm.mean, j);
        sum = of_column(g->norm.shift, j);
        sum = multiply_add(sum, centred, of_column(g->norm.scale, j));
      });
    }
    if (addend)
      each([&](Vec<T>& sum, int i, int j) { sum += load(addend + i * g->addend_stride + j); });
    if (g->activation == Activation::Relu) each([&](Vec<T>& sum, int, int) { sum = relu(sum); });
  }
  T* const c = tile.c;
  const int64_t c_stride = tile.c_stride;
  each([&](Vec<T>& sum, int i, int j) { store(c + i * c_stride + j, sum); });
}

template <class Form>
using TileFunction = void (*)(const Tile<typename Form::Real>&);

template <class Form, int Vectors, int... Row>
TileFunction<Form> tile_among(int64_t rows, std::integer_sequence<int, Row...>) {
  static constexpr TileFunction<Form> kShapes[] = {multiply_tile<Form, Row + 1, Vectors>...};
  return kShapes[rows - 1];
}

template <class Form, int Vectors>
TileFunction<Form> usual_tile(int64_t rows) {
  constexpr int kTallest = tile_rows<typename Form::Real>(Vectors);
  return tile_among<Form, Vectors>(rows, std::make_integer_sequence<int, kTallest>());
}

}  // namespace
}  // namespace pyinterp::nn
