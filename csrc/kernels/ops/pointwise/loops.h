// Makes a stub's CPU kernel from a function of single elements.
//
// Everything here has internal linkage, because each instruction set compiles its own.
#pragma once

#include <cmath>

#include "kernels/iterator/chunks.h"
#include "pyinterp/stubs.h"

// Loops outside kernels/loops/ are those that no instruction set speeds up.
#ifndef PYINTERP_ISA
#define PYINTERP_ISA Baseline
#endif

namespace pyinterp {
namespace {

/// The types that a loop is compiled for. Half types are widened to float, and integers and bool
/// to 64 bits unless a narrower loop is listed.
enum LoopFlags : unsigned {
  kFloats = 1,        ///< float and double.
  kSigned = 2,        ///< int64_t.
  kWrapping = 4,      ///< uint64_t and uint32_t, where the sign does not matter and overflow wraps.
  kBytes = 8,         ///< uint8_t, for uint8 and bool.
  kTruth = 16,        ///< uint8_t alone: each input is first converted to bool.
  kMasked = 32,       ///< The first input is a bool, whatever the others are.
  kExactScalar = 64,  ///< See ArrayLoop::exact_scalar.
  kOrdered = kFloats | kSigned,
};

template <class T>
constexpr bool kIsFloat = std::is_floating_point_v<T>;

template <class T, class Fn, unsigned kFlags, class Inputs, class Parameters>
struct ElementLoop;

template <class T, class Fn, unsigned kFlags, size_t... I, size_t... P>
struct ElementLoop<T, Fn, kFlags, std::index_sequence<I...>, std::index_sequence<P...>> {
  template <size_t Index>
  using Input = std::conditional_t<(kFlags & kMasked) && Index == 0, uint8_t, T>;
  static constexpr bool kPredicate =
      std::is_same_v<std::invoke_result_t<Fn, Input<I>..., decltype((void)P, T())...>, bool>;
  using Output = std::conditional_t<kPredicate, uint8_t, T>;

  static void over(int64_t count, const T* context, Output* out, const Input<I>*... inputs) {
    [[maybe_unused]] const T parameters[] = {context[P]..., T()};
    // The output is either apart from an input or exactly on it.
#pragma GCC ivdep
    for (int64_t i = 0; i < count; ++i)
      out[i] = static_cast<Output>(Fn{}(inputs[i]..., parameters[P]...));
  }

  static void function(char* const* data, int64_t count, const void* context) {
    over(count, static_cast<const T*>(context), reinterpret_cast<Output*>(data[0]),
         reinterpret_cast<const Input<I>*>(data[I + 1])...);
  }

  static T parameter(const Value& value) {
    return static_cast<T>(value.to_scalar().to<std::conditional_t<kIsFloat<T>, T, int64_t>>());
  }

  static void run(const TensorIterator& iter, DType dtype) {
    const T parameters[] = {parameter(iter.parameters()[P])..., T()};
    run_loop(iter, {function,
                    parameters,
                    {kPredicate ? DType::Bool : dtype,
                     ((kFlags & kMasked) && I == 0 ? DType::Bool : dtype)...},
                    (kFlags & kExactScalar) != 0});
  }
};

/// Runs `Fn{}(inputs..., parameters...)` on each element. A result of type bool is stored as one.
template <size_t kInputs, unsigned kFlags, size_t kParameters = 0, class Fn>
void map_elements(const TensorIterator& iter, Fn) {
  const auto run = [&]<class T>(T, DType dtype) {
    ElementLoop<T, Fn, kFlags, std::make_index_sequence<kInputs>,
                std::make_index_sequence<kParameters>>::run(iter, dtype);
  };
  [[maybe_unused]] const DType dtype = iter.common_dtype();
  if constexpr (kFlags & kTruth) return run(uint8_t(), DType::Bool);
  if constexpr (kFlags & kFloats) {
    if (dtype == DType::Float64) return run(double(), dtype);
    if (is_floating(dtype)) return run(float(), DType::Float32);
  }
  if constexpr (kFlags & kBytes) {
    if (dtype == DType::Bool || dtype == DType::UInt8) return run(uint8_t(), dtype);
  }
  if constexpr (kFlags & kSigned) return run(int64_t(), DType::Int64);
  if constexpr (kFlags & kWrapping) {
    if (dtype == DType::Int64) return run(uint64_t(), dtype);
    return run(uint32_t(), DType::Int32);
  }
  fail(ErrorKind::NotImplemented, "not implemented for ", dtype);
}

/// These two give NaN if either is.
template <class T>
T larger(T a, T b) {
  const T unless_nan = a > b ? a : b;
  return a != a ? a : unless_nan;
}
template <class T>
T smaller(T a, T b) {
  const T unless_nan = a < b ? a : b;
  return a != a ? a : unless_nan;
}

}  // namespace
}  // namespace pyinterp

/// Defines a stub's kernel, whose body follows and is given `iter`.
#define PYINTERP_KERNEL(name)                    \
  void name##_kernel(TensorIterator& iter);      \
  REGISTER_DISPATCH(name##_stub, name##_kernel); \
  void name##_kernel(TensorIterator& iter)

/// Each defines a kernel from an expression in x (and y), of type T.
#define PYINTERP_UNARY(name, flags, ...)                                    \
  PYINTERP_KERNEL(name) {                                                   \
    map_elements<1, flags>(iter, []<class T>(T x) { return __VA_ARGS__; }); \
  }
#define PYINTERP_BINARY(name, flags, ...)                                        \
  PYINTERP_KERNEL(name) {                                                        \
    map_elements<2, flags>(iter, []<class T>(T x, T y) { return __VA_ARGS__; }); \
  }
