// What the Fourier kernels and the operators built on them share.
#pragma once

#include <cstdint>

namespace pyinterp {

/// The `normalization` argument of the `_fft_*` operators: what a result is divided by.
enum FftScale : int64_t { kUnscaled, kByRootOfLength, kByLength };

}  // namespace pyinterp
