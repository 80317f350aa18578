// Strided copies and dtype conversions.
#include <cstring>
#include <limits>
#include <utility>

#include "kernels/iterator/chunks.h"
#include "kernels/loops/nn/vec.h"

namespace pyinterp {
namespace {

using nn::smaller;

/// With a step that is known here, the compiler can use shuffles.
template <class T, int64_t kStep>
void gather_run(char* to, const char* from, int64_t count) {
  constexpr int64_t kSize = sizeof(T);
  for (int64_t i = 0; i < count; ++i) {
    T value;
    std::memcpy(&value, from + i * kStep * kSize, kSize);
    std::memcpy(to + i * kSize, &value, kSize);
  }
}

template <class T>
void move_run(char* to, int64_t to_stride, const char* from, int64_t from_stride, int64_t count) {
  constexpr int64_t kSize = sizeof(T);
  if (to_stride == kSize && count >= 8) {
    if (from_stride == kSize) return void(std::memmove(to, from, count * kSize));
    if (from_stride == -kSize) return gather_run<T, -1>(to, from, count);
    if (from_stride == 2 * kSize) return gather_run<T, 2>(to, from, count);
    if (from_stride == 0) {
      T value;
      std::memcpy(&value, from, kSize);
      for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * kSize, &value, kSize);
      return;
    }
  }
#pragma GCC unroll 4
  for (; count > 0; --count, to += to_stride, from += from_stride) std::memmove(to, from, kSize);
}

Grid part_of(const Grid& grid, int64_t row, int64_t at) {
  return {grid.data + row * grid.row_stride + at * grid.stride, grid.stride, grid.row_stride};
}
Grid turned(const Grid& grid) { return {grid.data, grid.row_stride, grid.stride}; }

/// Goes in strips of `width`, so that each cache line that a row touches serves the next rows too.
template <class T>
[[gnu::noinline]] void move_strips(const Grid to, const Grid from, int64_t count, int64_t rows,
                                   int64_t width) {
  for (int64_t at = 0; at < count; at += width) {
    for (int64_t row = 0; row < rows; ++row) {
      move_run<T>(part_of(to, row, at).data, to.stride, part_of(from, row, at).data, from.stride,
                  smaller(count - at, width));
    }
  }
}

/// Transposes a square of N x N in registers: interleaving its halves log2(N) times does that.
template <class T, size_t... I>
void transpose_square(const Grid& to, const Grid& from, std::index_sequence<I...>) {
  constexpr size_t N = sizeof...(I);
  using Line = nn::Vec<T, N * sizeof(T)>;
  Line lines[N], mixed[N];
  (std::memcpy(&lines[I], from.data + int64_t{I} * from.stride, sizeof(Line)), ...);
#pragma GCC unroll 4
  for (size_t done = 1; done < N; done *= 2) {
#pragma GCC unroll 8
    for (size_t i = 0; i < N / 2; ++i) {
      const Line a = lines[i], b = lines[i + N / 2];
      mixed[2 * i] = __builtin_shufflevector(a, b, (I / 2 + I % 2 * N)...);
      mixed[2 * i + 1] = __builtin_shufflevector(a, b, (N / 2 + I / 2 + I % 2 * N)...);
    }
    ((lines[I] = mixed[I]), ...);
  }
  (std::memcpy(to.data + int64_t{I} * to.row_stride, &lines[I], sizeof(Line)), ...);
}

/// For rows that are unbroken in `to`, and columns that are unbroken in `from`.
template <class T>
void transpose(const Grid to, const Grid from, int64_t count, int64_t rows) {
  // AVX2 has no quick shuffle of two whole vectors.
  constexpr int64_t kBytes = nn::kVectorBytes == 64 ? 64 : 16;
  constexpr int64_t kTile = 16, kSide = smaller(kBytes / sizeof(T), kTile);
  const int64_t width = count / kSide * kSide, height = rows / kSide * kSide;
  for (int64_t left = 0; left < width; left += kTile) {
    for (int64_t row = 0; row < height; row += kSide) {
      for (int64_t at = left; at < smaller(left + kTile, width); at += kSide) {
        transpose_square<T>(part_of(to, row, at), part_of(from, row, at),
                            std::make_index_sequence<kSide>());
      }
    }
  }
  if (height < rows)
    move_strips<T>(part_of(to, height, 0), part_of(from, height, 0), width, rows - height, 64);
  if (width < count) {
    move_strips<T>(turned(part_of(to, 0, width)), turned(part_of(from, 0, width)), rows,
                   count - width, 64);
  }
}

template <class T>
void move_grid(const Grid to, const Grid from, int64_t count, int64_t rows) {
  constexpr int64_t kSize = sizeof(T);
  if (rows == 1) return move_run<T>(to.data, to.stride, from.data, from.stride, count);
  if (count * rows < 64) return move_strips<T>(to, from, count, rows, count);
  if (to.stride == kSize && from.row_stride == kSize && from.stride > kSize)
    return transpose<T>(to, from, count, rows);
  if (from.stride == kSize && to.row_stride == kSize && to.stride > kSize)
    return transpose<T>(turned(to), turned(from), rows, count);
  // Short rows cost less a column at a time.
  if (count <= 4 && rows > count) return move_strips<T>(turned(to), turned(from), rows, count, 256);
  const bool crosses_rows = from.row_stride > 0 && from.row_stride < from.stride;
  move_strips<T>(to, from, count, rows, crosses_rows ? 64 : count);
}

void move_elements(const Grid& to, const Grid& from, int64_t size, int64_t count, int64_t rows) {
  (size == 4   ? move_grid<uint32_t>
   : size == 8 ? move_grid<uint64_t>
   : size == 2 ? move_grid<uint16_t>
               : move_grid<uint8_t>)(to, from, count, rows);
}

template <class To, class From>
To convert_one(From value) {
  if constexpr (std::is_class_v<From>) {
    return convert_one<To>(static_cast<float>(value));
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && is_integer(dtype_of<To>)) {
    // C++ leaves NaN and values out of range undefined. These are PyTorch's results on x86.
    using Wide = std::conditional_t<sizeof(To) == 8 || std::is_unsigned_v<To>, int64_t, int32_t>;
    constexpr auto kLowest = static_cast<From>(std::numeric_limits<Wide>::min());
    return static_cast<To>(
        static_cast<Wide>(value >= kLowest && value < -kLowest ? value : kLowest));
  } else {
    return static_cast<To>(value);
  }
}

template <class To, class From>
void convert_array(To* to, const From* from, int64_t count) {
  int64_t i = 0;
#ifdef __F16C__
  using Floats = float __attribute__((vector_size(32)));
  using Halves = short __attribute__((vector_size(16)));
  if constexpr (std::same_as<To, float> && std::same_as<From, Half>) {
    for (Halves in; i + 8 <= count; i += 8) {
      std::memcpy(&in, from + i, sizeof in);
      const Floats out = __builtin_ia32_vcvtph2ps256(in);
      std::memcpy(to + i, &out, sizeof out);
    }
  } else if constexpr (std::same_as<To, Half> && std::same_as<From, float>) {
    for (Floats in; i + 8 <= count; i += 8) {
      std::memcpy(&in, from + i, sizeof in);
      const Halves out = __builtin_ia32_vcvtps2ph256(in, 0);  // To nearest even.
      std::memcpy(static_cast<void*>(to + i), &out, sizeof out);
    }
  }
#endif
#pragma GCC ivdep
  for (; i < count; ++i) {
    if constexpr (std::same_as<From, bool>) {
      // Foreign memory may hold any byte where a bool should be.
      to[i] = convert_one<To>(reinterpret_cast<const uint8_t*>(from)[i] != 0);
    } else {
      to[i] = convert_one<To>(from[i]);
    }
  }
}

template <class To, class From>
void convert_erased(void* to, const void* from, int64_t count) {
  if constexpr (std::same_as<To, From>) {
    std::memmove(to, from, count * sizeof(To));
  } else if constexpr (std::is_class_v<To> && std::is_class_v<From>) {
    constexpr int64_t kChunk = 512;
    float wide[kChunk];
    for (int64_t at = 0; at < count; at += kChunk) {
      convert_array(wide, static_cast<const From*>(from) + at, smaller(count - at, kChunk));
      convert_array(static_cast<To*>(to) + at, wide, smaller(count - at, kChunk));
    }
  } else {
    convert_array(static_cast<To*>(to), static_cast<const From*>(from), count);
  }
}

void convert_elements(void* to, DType to_dtype, const void* from, DType from_dtype, int64_t count);

void convert_to_complex(Complex64* to, const void* from, DType from_dtype, int64_t count) {
  constexpr int64_t kChunk = 256;
  for (int64_t at = 0; at < count; at += kChunk) {
    const int64_t length = smaller(count - at, kChunk);
    const char* source = static_cast<const char*>(from) + at * item_size(from_dtype);
    float reals[kChunk];
    convert_elements(reals, DType::Float32, source, from_dtype, length);
    for (int64_t i = 0; i < length; ++i) to[at + i] = {reals[i], 0};
  }
}

/// Nothing here drops an imaginary part. A kernel that was written for real numbers converts its
/// input to the type that it computes in, and so refuses complex64 without a check of its own.
void convert_from_complex(void* to, DType to_dtype, const Complex64* from, int64_t count) {
  if (is_complex(to_dtype)) {
    std::memmove(to, from, count * sizeof(Complex64));
    return;
  }
  if (to_dtype != DType::Bool) refuse_complex();
  for (int64_t i = 0; i < count; ++i)
    static_cast<bool*>(to)[i] = from[i].real != 0 || from[i].imag != 0;
}

void convert_elements(void* to, DType to_dtype, const void* from, DType from_dtype, int64_t count) {
  if (is_complex(from_dtype))
    return convert_from_complex(to, to_dtype, static_cast<const Complex64*>(from), count);
  if (is_complex(to_dtype))
    return convert_to_complex(static_cast<Complex64*>(to), from, from_dtype, count);
  visit_dtype(to_dtype, [&]<class To>() {
    return visit_dtype(from_dtype, []<class From>() { return &convert_erased<To, From>; });
  })(to, from, count);
}

REGISTER_DISPATCH(move_elements_stub, move_elements);
REGISTER_DISPATCH(convert_elements_stub, convert_elements);

}  // namespace
}  // namespace pyinterp
