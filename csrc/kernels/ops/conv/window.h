// The geometry of a sliding window, for convolution, pooling, im2col and col2im.
#pragma once

#include <array>
#include <vector>

#include "kernels/ops/nn_common.h"

namespace pyinterp::nn {

struct Axis {
  int64_t input = 1, output = 1;
  int64_t kernel = 1, stride = 1, padding = 0, dilation = 1;

  int64_t span() const { return dilation * (kernel - 1) + 1; }
  /// Where the window of an output position starts. It is negative in the padding.
  int64_t start(int64_t position) const { return position * stride - padding; }
};

/// A window over one, two or three dimensions. Unused axes come first, and have a size of 1.
struct Window {
  /// Checks the parameters, each of which has a value for every dimension or one for all. The
  /// caller then sets the outputs.
  Window(IntSpan input, IntSpan kernel, IntSpan stride, IntSpan padding, IntSpan dilation);

  /// Sets the output sizes. Throws if the window is larger than the padded input.
  void slide(bool ceil_mode = false);

  std::span<Axis> used() { return std::span(axes).last(rank); }
  /// One member of each used axis, as in `sizes(&Axis::output)`.
  Dims sizes(int64_t Axis::* member) const;
  int64_t count(int64_t Axis::* member) const { return product(sizes(member)); }

  /// The position on each axis of an output pixel.
  std::array<int64_t, 3> position(int64_t pixel) const;
  /// Lists the input pixels under the window at `position`, leaving out the padding.
  void covered(const std::array<int64_t, 3>& position, std::vector<Tap>& taps) const;

  size_t rank;
  std::array<Axis, 3> axes;
};

/// `values` with one for each of `rank` dimensions. Each must be from `least` to 2^31 - 1.
Dims per_dimension(IntSpan values, size_t rank, const char* name, int64_t least);

/// Whether (batch, channels, ...) lies in memory as (batch, ..., channels), and not as it reads.
bool has_channels_last(const Tensor& tensor);
/// Turns (batch, channels, ...) into a contiguous (batch, ..., channels), without a copy if it can.
Tensor to_pixels(const Tensor& images, DType dtype);
/// The reverse. The result is contiguous unless `channels_last`.
Tensor from_pixels(const Tensor& pixels, DType dtype, bool channels_last);
/// An uninitialised (batch, ...sizes, channels).
Tensor empty_pixels(int64_t batch, IntSpan sizes, int64_t channels, DType dtype, Device device);

}  // namespace pyinterp::nn
