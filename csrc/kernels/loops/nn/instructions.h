// The single instructions that products are made of, each with a portable form.
//
// They are spelled out because a compiler may fuse a multiplication and an addition in one shape of
// tile and not in another, and then a row's bits would depend on the rows beside it.
#pragma once

#include "kernels/loops/nn/vec.h"
#include "kernels/matmul_loops.h"

// Defining it compiles the portable forms, to test loops whose instructions this CPU lacks.
#ifndef PYINTERP_STAND_IN
#if defined(__x86_64__)
#define PYINTERP_X86
#elif defined(__aarch64__)
#define PYINTERP_ARM
#include <arm_neon.h>
#endif
#endif

namespace pyinterp::nn {
namespace {

#if defined(PYINTERP_ARM)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = kVectorBytes == 64 ? 32 : 16;
#endif

// Unsigned, so that sums may wrap on the way to a total that fits.
using Words = Vec<uint32_t>;
using Ints = Vec<int32_t>;
using Shorts = Vec<uint16_t>;

/// `value` as it is, so that the multiplication that made it fuses with nothing after.
template <class V>
[[gnu::always_inline]] inline V rounded(V value) {
#if defined(PYINTERP_X86)
  asm("" : "+v"(value));
#elif defined(PYINTERP_ARM)
  asm("" : "+w"(value));
#else
  asm("" : "+m"(value));
#endif
  return value;
}

/// `sum + a * b`, fused wherever the instruction set can.
template <class V>
[[gnu::always_inline]] inline V multiply_add(V sum, V a, V b) {
  [[maybe_unused]] constexpr bool single = sizeof(a[0]) == sizeof(float);
#if defined(PYINTERP_X86) && defined(__FMA__)
  if constexpr (single) {
    asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  } else {
    asm("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  }
#elif defined(PYINTERP_ARM)
  if constexpr (single) {
    sum = vfmaq_f32(sum, a, b);
  } else {
    sum = vfmaq_f64(sum, a, b);
  }
#else
  sum += rounded(a * b);
#endif
  return sum;
}

inline Vec<float> to_floats(Words words) {
  return __builtin_convertvector(reinterpret_cast<Ints>(words), Vec<float>);
}

/// The nearest integers to values below 2^22, with ties to even. Adding 1.5 * 2^23 leaves them in
/// the low bits.
inline Words nearest(Vec<float> x) {
  return reinterpret_cast<Words>(rounded(x) + 0x1.8p23f) - 0x4b400000;
}
/// Values with a smaller scale than this are quantised to zero, since its inverse could overflow.
constexpr float kLeastScale = 0x1p-126f;

/// The word at `from` in every lane, whatever its bits mean.
template <class T>
[[gnu::always_inline]] inline Vec<T> broadcast(const T* from) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  Bits bits;
  std::memcpy(&bits, from, sizeof bits);
  return reinterpret_cast<Vec<T>>(bits + Vec<Bits>{});
}

/// In each word, the dot product of two pairs of int16.
[[gnu::always_inline]] inline Words dot_pairs(Shorts a, Shorts b) {
  Words dots;
#if defined(PYINTERP_X86) && defined(__AVX2__)
  asm("vpmaddwd %2, %1, %0" : "=v"(dots) : "v"(a), "v"(b));
#elif defined(PYINTERP_X86)
  asm("pmaddwd %2, %0" : "=x"(dots) : "0"(a), "x"(b));
#elif defined(PYINTERP_ARM)
  const int16x8_t x = vreinterpretq_s16_u16(a), y = vreinterpretq_s16_u16(b);
  const int32x4_t low = vmull_s16(vget_low_s16(x), vget_low_s16(y));
  dots = vreinterpretq_u32_s32(vpaddq_s32(low, vmull_high_s16(x, y)));
#else
  const auto term = [&](int i) -> uint32_t { return int16_t(a[i]) * int16_t(b[i]); };
  for (int i = 0; i < kLanes<uint32_t>; ++i) dots[i] = term(2 * i) + term(2 * i + 1);
#endif
  return dots;
}

/// In each int16, the dot product of two small unsigned bytes and two signed ones.
[[gnu::always_inline]] inline Shorts dot_byte_pairs(Words small_bytes, Words signed_bytes) {
  const auto a = reinterpret_cast<Shorts>(small_bytes), b = reinterpret_cast<Shorts>(signed_bytes);
  Shorts dots;
#if defined(PYINTERP_X86) && defined(__AVX2__)
  asm("vpmaddubsw %2, %1, %0" : "=v"(dots) : "v"(a), "v"(b));
#else
  const auto high_byte = [](Shorts x) {
    return reinterpret_cast<Shorts>(reinterpret_cast<Vec<int16_t>>(x) >> 8);
  };
  dots = (a & 255) * high_byte(b << 8) + (a >> 8) * high_byte(b);
#endif
  return dots;
}

/// Whether add_byte_dots takes its first bytes as signed too.
#if defined(PYINTERP_ARM)
constexpr bool kByteDotsAreSigned = true;
#else
constexpr bool kByteDotsAreSigned = false;
#endif

/// Adds to each word the dot product of four unsigned bytes and four signed ones.
[[gnu::always_inline]] inline Words add_byte_dots(Words sums, Words unsigned_bytes,
                                                  Words signed_bytes) {
#if defined(PYINTERP_X86) && defined(__AVX512F__)
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(unsigned_bytes), "v"(signed_bytes));
#elif defined(PYINTERP_X86)
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(unsigned_bytes), "x"(signed_bytes));
#elif defined(PYINTERP_ARM)
  asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
      : "+w"(sums)
      : "w"(unsigned_bytes), "w"(signed_bytes));
#else
  for (int shift = 0; shift < 32; shift += 8) {
    const Ints factor = reinterpret_cast<Ints>(signed_bytes << shift) >> 24;
    sums += (unsigned_bytes << shift >> 24) * reinterpret_cast<Words>(factor);
  }
#endif
  return sums;
}

/// The first or second bfloat16 of each word.
[[gnu::always_inline]] inline Vec<float> bfloat16_in(Vec<float> words, int half) {
  const auto bits = reinterpret_cast<Words>(words);
  return reinterpret_cast<Vec<float>>(half == 0 ? bits << 16 : bits & 0xffff0000);
}

/// The same for float16.
[[gnu::always_inline]] inline Vec<float> float16_in(Vec<float> words, int half) {
  const Words bits = reinterpret_cast<Words>(words) >> 16 * half;
  Vec<float> wide;
#if defined(PYINTERP_X86) && defined(__F16C__)
  const auto halves = __builtin_convertvector(bits, Vec<uint16_t, kVectorBytes / 2>);
  asm("vcvtph2ps %1, %0" : "=v"(wide) : "v"(halves));
#elif defined(PYINTERP_ARM)
  wide = vcvt_f32_f16(vreinterpret_f16_u16(vmovn_u32(bits)));
#else
  for (int i = 0; i < kLanes<float>; ++i) wide[i] = std::bit_cast<Half>(uint16_t(bits[i]));
#endif
  return wide;
}

/// The elements of `first` and then those of `second` as bfloat16, two to a word. The instruction
/// flushes subnormals to zero, as the dot product would anyway.
[[gnu::always_inline]] inline Vec<float> round_to_bfloat16(Vec<float> first, Vec<float> second) {
  Shorts rounded;
#if defined(PYINTERP_X86)
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(rounded) : "v"(first), "v"(second));
#else
  for (int i = 0; i < kLanes<float>; ++i) {
    rounded[i] = BFloat16(first[i]).bits;
    rounded[kLanes<float> + i] = BFloat16(second[i]).bits;
  }
#endif
  return reinterpret_cast<Vec<float>>(rounded);
}

/// Adds to each sum the dot product of two pairs of bfloat16.
[[gnu::always_inline]] inline Vec<float> add_bfloat16_dots(Vec<float> sums, Vec<float> a,
                                                           Vec<float> b) {
#if defined(PYINTERP_X86)
  asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#else
  sums = multiply_add(sums, bfloat16_in(a, 1), bfloat16_in(b, 1));
  sums = multiply_add(sums, bfloat16_in(a, 0), bfloat16_in(b, 0));
#endif
  return sums;
}

/// What the loops being compiled may use.
inline DotProducts usable_dot_products() {
#ifdef PYINTERP_STAND_IN
  return {.int8 = true, .bfloat16 = true};
#else
  return dot_products(CpuCapability::PYINTERP_ISA);
#endif
}

}  // namespace
}  // namespace pyinterp::nn

/// REGISTER_DISPATCH for one of two loops that serve the same stub and instruction set.
#define REGISTER_DISPATCH_IF(condition, name, function)  \
  [[maybe_unused]] static const bool name##_registered = \
      (condition) && name.set_cpu_dispatch_ptr(::pyinterp::CpuCapability::PYINTERP_ISA, function)
