// The transforms of Winograd's F(2 x 2, 3 x 3), on float32 pixels with channels last.
#pragma once

#include "kernels/nn_loops.h"

namespace pyinterp::nn {

/// A patch of 4 x 4 input pixels gives this many terms, and their products give 2 x 2 outputs.
inline constexpr int kWinogradTerms = 16;

/// Writes the terms of the patch whose pixels are listed row by row, `stride` apart.
DECLARE_DISPATCH(void(const float* const* pixels, int64_t channels, float* terms, int64_t stride),
                 winograd_input_stub);
/// Writes four output pixels, one after another, from products that are `stride` apart. Gives
/// whether all are finite.
DECLARE_DISPATCH(bool(const float* products, int64_t stride, int64_t channels, float* pixels),
                 winograd_output_stub);

}  // namespace pyinterp::nn
