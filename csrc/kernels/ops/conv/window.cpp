#include "kernels/ops/conv/window.h"

#include "kernels/memory_format.h"

namespace pyinterp::nn {
namespace {

/// A contiguous copy of `view`, whose images are each a transposed (columns, rows) matrix.
Tensor transposed_images(const Tensor& view, int64_t rows, int64_t columns) {
  const Tensor out = Tensor::empty(view.shape(), view.dtype());
  const ReleaseGil unlocked(out.numel());
  for (int64_t first = 0; first < out.numel(); first += rows * columns) {
    copy_matrix_stub(Device::CPU, view.dtype(), {address(view, first), 1, rows}, rows, columns,
                     output_address(out, first));
  }
  return out;
}

/// Whether transposed_images can make `view` contiguous, given the tensor that it is a view of.
bool transposes(const Tensor& view, const Tensor& base, DType dtype) {
  return !view.is_contiguous() && base.is_contiguous() && !view.is_meta() &&
         view.dtype() == dtype && dtype == real_dtype(dtype);
}

}  // namespace

Dims per_dimension(IntSpan values, size_t rank, const char* name, int64_t least) {
  PYINTERP_CHECK(values.size() == rank || values.size() == 1, name,
                 " must have one value, or one for each dimension of a ", rank, "-D window, got ",
                 values);
  for (const int64_t value : values) {
    // The upper limit keeps the product of any two from overflowing.
    PYINTERP_CHECK(value >= least && value <= INT32_MAX, name, " must be from ", least, " to ",
                   INT32_MAX, ", got ", values);
  }
  return values.size() == rank ? Dims(values) : Dims(rank, values[0]);
}

Window::Window(IntSpan input, IntSpan kernel, IntSpan stride, IntSpan padding, IntSpan dilation)
    : rank(input.size()) {
  const auto set = [&](int64_t Axis::* member, IntSpan values, const char* name, int64_t least) {
    const Dims all = per_dimension(values, rank, name, least);
    for (size_t i = 0; i < rank; ++i) used()[i].*member = all[i];
  };
  set(&Axis::input, input, "the image's size", 0);
  set(&Axis::kernel, kernel, "the kernel size", 1);
  set(&Axis::stride, stride, "stride", 1);
  set(&Axis::padding, padding, "padding", 0);
  set(&Axis::dilation, dilation, "dilation", 1);
}

void Window::slide(bool ceil_mode) {
  for (Axis& axis : used()) {
    const int64_t slack =
        axis.input + 2 * axis.padding - axis.span() + (ceil_mode ? axis.stride - 1 : 0);
    PYINTERP_CHECK(slack >= 0, "a kernel of ", sizes(&Axis::kernel), " with dilation ",
                   sizes(&Axis::dilation), " is larger than an image of ", sizes(&Axis::input),
                   " with padding ", sizes(&Axis::padding));
    axis.output = slack / axis.stride + 1;
    if (ceil_mode && axis.start(axis.output - 1) >= axis.input) --axis.output;
  }
}

Dims Window::sizes(int64_t Axis::* member) const {
  Dims result;
  for (const Axis& axis : std::span(axes).last(rank)) result.push_back(axis.*member);
  return result;
}

std::array<int64_t, 3> Window::position(int64_t pixel) const {
  const int64_t line = pixel / axes[2].output;
  return {line / axes[1].output, line % axes[1].output, pixel % axes[2].output};
}

void Window::covered(const std::array<int64_t, 3>& position, std::vector<Tap>& taps) const {
  int64_t start[3], first[3], end[3];
  for (int i = 0; i < 3; ++i) {
    const Axis& axis = axes[i];
    start[i] = axis.start(position[i]);
    first[i] = start[i] >= 0 ? 0 : ceil_div(-start[i], axis.dilation);
    end[i] = start[i] + axis.span() <= axis.input ? axis.kernel
                                                  : ceil_div(axis.input - start[i], axis.dilation);
  }
  const auto& [depth, height, width] = axes;
  taps.clear();
  for (int64_t d = first[0]; d < end[0]; ++d) {
    for (int64_t h = first[1]; h < end[1]; ++h) {
      const int64_t line =
          (start[0] + d * depth.dilation) * height.input + start[1] + h * height.dilation;
      for (int64_t w = first[2]; w < end[2]; ++w) {
        taps.push_back({line * width.input + start[2] + w * width.dilation,
                        (d * height.kernel + h) * width.kernel + w});
      }
    }
  }
}

std::vector<TapRun> Window::runs_of_line() const {
  const Axis& width = axes[2];
  std::vector<TapRun> runs;
  for (int64_t tap = 0; tap < width.kernel; ++tap) {
    const int64_t offset = tap * width.dilation - width.padding;
    if (offset >= width.input) break;
    const int64_t first = offset >= 0 ? 0 : ceil_div(-offset, width.stride);
    const int64_t end = std::min(width.output, ceil_div(width.input - offset, width.stride));
    if (first < end) runs.push_back({tap, first * width.stride + offset, first, end - first});
  }
  return runs;
}

bool has_channels_last(const Tensor& tensor) {
  return suggested_format(tensor) != MemoryFormat::Contiguous;
}

Tensor to_pixels(const Tensor& images, DType dtype) {
  const Tensor view = moved_dim(images, 1, images.dim() - 1);
  if (!transposes(view, images, dtype)) return contiguous(view, dtype);
  return transposed_images(view, product(images.shape().subspan(2)), images.size(1));
}

Tensor from_pixels(const Tensor& pixels, DType dtype, bool channels_last) {
  if (channels_last) return moved_dim(cast(pixels, dtype), pixels.dim() - 1, 1);
  const Tensor view = moved_dim(pixels, pixels.dim() - 1, 1);
  if (transposes(view, pixels, dtype)) {
    return transposed_images(view, view.size(1), product(view.shape().subspan(2)));
  }
  return viewed(contiguous(view, dtype), view.shape());
}

Tensor empty_pixels(int64_t batch, IntSpan sizes, int64_t channels, DType dtype, Device device) {
  Dims shape = sizes;
  shape.insert_at(0, batch);
  shape.push_back(channels);
  return Tensor::empty(shape, dtype, device);
}

}  // namespace pyinterp::nn
