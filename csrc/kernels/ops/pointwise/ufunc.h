// Elementwise float maths, done by NumPy's loops, or by libm in a process without Python.
#pragma once

#include <atomic>

#include "kernels/iterator/chunks.h"

namespace pyinterp {

/// One function for one dtype, ready to run on any thread.
class MathLoop {
 public:
  MathLoop(UfuncLoop loop, int inputs, DType dtype)
      : loop_(loop), inputs_(inputs), size_(item_size(dtype)) {}
  /// Over unbroken arrays. `out` may be one of the inputs.
  void operator()(void* out, const void* x, const void* y, int64_t count) const;

 private:
  UfuncLoop loop_;
  int inputs_;
  intptr_t size_;
};

class MathFunction {
 public:
  using Loop = decltype(UfuncLoop::function);
  constexpr MathFunction(const char* numpy_name, int inputs, Loop libm_float, Loop libm_double)
      : name_(numpy_name), inputs_(inputs), libm_{libm_float, libm_double} {}

  /// For Float32 or Float64. The first call may wait for the main interpreter.
  MathLoop loop(DType dtype) const;
  /// Serves as the whole of a stub's kernel.
  void run(const TensorIterator& iter) const;

 private:
  const char* name_;
  int inputs_;
  Loop libm_[2];
  mutable std::atomic<Loop> numpy_[2] = {};
  mutable std::atomic<void*> numpy_data_[2] = {};
};

/// Those that other kernels build on.
extern const MathFunction math_exp, math_expm1, math_log1p, math_pow;

}  // namespace pyinterp
