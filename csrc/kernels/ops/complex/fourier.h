// The discrete Fourier transform of any length, in O(n log n).
#pragma once

#include "pyinterp/dispatch_stub.h"

namespace pyinterp {

/// Contiguous lines to transform, each of floats or of complex pairs of them.
struct FourierLines {
  enum class Kind : uint8_t {
    Complex,
    FromReal,
    ToReal,  ///< From half a spectrum, whose mirror is implied.
  };
  Kind kind;
  bool forward;
  int64_t length;
  float factor;
  int64_t lines;
  const float* from;
  int64_t from_floats;  ///< In each line.
  float* to;
  int64_t to_floats;
};
DECLARE_DISPATCH(void(const FourierLines&), fourier_stub);

}  // namespace pyinterp
