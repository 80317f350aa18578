// 3 x 3 convolutions by Winograd's F(2 x 2, 3 x 3), which needs 16 multiplications where the plain
// way needs 36.
#pragma once

#include "kernels/ops/conv/convolve.h"

namespace pyinterp::nn {

/// It depends on the sizes of one image, and not on how many there are.
bool suits_winograd(const Convolution& conv);
/// Gives up on a sum that is not finite, since its subtractions turn an infinity into NaN.
bool convolve_by_winograd(const Convolution& conv);

}  // namespace pyinterp::nn
