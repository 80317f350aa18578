// A thread's rounding, and whether it flushes subnormal numbers to zero. A tenant's C++ can change
// both, and so can loading a library that was linked with -ffast-math.
#pragma once

#include <cfenv>
#include <limits>

namespace pyinterp {

/// Whether this thread rounds to nearest and keeps subnormals. It finds out by computing, since no
/// standard call reports flushing.
inline bool has_default_float_mode() {
  using Limits = std::numeric_limits<float>;
  const volatile float one = 1, least = Limits::denorm_min();
  const bool rounds_to_nearest = one + least == 1 && one - least == 1;
  return rounds_to_nearest && least + least > 0;
}

/// For a thread that serves many tenants.
inline void reset_float_mode() {
  if (!has_default_float_mode()) std::fesetenv(FE_DFL_ENV);
}

}  // namespace pyinterp
