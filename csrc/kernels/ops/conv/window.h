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

/// The pixels that one tap reads for some neighbouring outputs of a line. They are a stride apart.
struct TapRun {
  int64_t tap, pixel, output, count;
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
  /// Calls `fn(plane, run)` for all of some planes. Each output meets its taps in order.
  template <class Fn>
  void for_each_run(int64_t planes, Fn fn) const;
  /// The runs of a line of outputs, as if the image had no other axis.
  std::vector<TapRun> runs_of_line() const;

  size_t rank;
  std::array<Axis, 3> axes;
};

template <class Fn>
void Window::for_each_run(int64_t planes, Fn fn) const {
  if (planes == 0) return;
  const Axis width = axes[2];
  const std::vector<TapRun> runs = runs_of_line();
  Window lines = *this;
  lines.axes[2] = {};
  std::vector<Tap> rows;
  for (int64_t line = 0; line < axes[0].output * axes[1].output; ++line) {
    lines.covered(lines.position(line), rows);
    for (int64_t plane = 0; plane < planes; ++plane) {
      for (const Tap& row : rows) {
        for (const TapRun& run : runs) {
          fn(plane, TapRun{row.tap * width.kernel + run.tap, row.pixel * width.input + run.pixel,
                           line * width.output + run.output, run.count});
        }
      }
    }
  }
}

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
