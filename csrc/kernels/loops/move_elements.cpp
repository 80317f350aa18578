// Strided copies and dtype conversions.
#include <cstring>
#include <limits>

#include "kernels/iterator/chunks.h"

namespace pyinterp {
namespace {

template <class T>
void move_run(char* to, int64_t to_stride, const char* from, int64_t from_stride, int64_t count) {
  constexpr int64_t kSize = sizeof(T);
  if (to_stride == kSize && from_stride == 0) {
    T value;
    std::memcpy(&value, from, kSize);
    for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * kSize, &value, kSize);
  } else if (to_stride == kSize && from_stride == kSize && count >= 8) {
    std::memmove(to, from, count * kSize);
  } else {
#pragma GCC unroll 4
    for (; count > 0; --count, to += to_stride, from += from_stride) std::memmove(to, from, kSize);
  }
}

template <class T>
void move_grid(const Grid to, const Grid from, int64_t count, int64_t rows) {
  // A transpose goes in strips, so that each cache line that it reads serves the next rows too.
  const bool transposes = rows > 1 && from.row_stride != 0 && from.row_stride < from.stride;
  const int64_t width = transposes ? 64 : count;
  for (int64_t at = 0; at < count; at += width) {
    for (int64_t row = 0; row < rows; ++row) {
      move_run<T>(to.data + row * to.row_stride + at * to.stride, to.stride,
                  from.data + row * from.row_stride + at * from.stride, from.stride,
                  count - at < width ? count - at : width);
    }
  }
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
  } else {
    convert_array(static_cast<To*>(to), static_cast<const From*>(from), count);
  }
}

void convert_elements(void* to, DType to_dtype, const void* from, DType from_dtype, int64_t count);

void convert_to_complex(Complex64* to, const void* from, DType from_dtype, int64_t count) {
  constexpr int64_t kChunk = 256;
  for (int64_t at = 0; at < count; at += kChunk) {
    const int64_t length = count - at < kChunk ? count - at : kChunk;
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
