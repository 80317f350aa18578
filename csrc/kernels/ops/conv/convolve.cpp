// With channels last, a convolution is a product of (pixels, taps x channels) by the filters.
#include "kernels/ops/conv/convolve.h"

#include <algorithm>
#include <cstring>

#include "kernels/ops/conv/winograd.h"
#include "kernels/ops/shape/view_strides.h"

namespace pyinterp::nn {
namespace {

/// The matrix whose rows are the input under each window, for one group of channels.
class Patches final : public RowSource {
 public:
  Patches(const Convolution& conv, int64_t group)
      : window_(conv.window),
        item_(item_size(conv.input.dtype())),
        pixel_(conv.input.size(-1) * item_),
        tap_(pixel_ / conv.groups),
        image_(conv.input.data<char>() + group * tap_),
        joined_(conv.groups == 1 && window_.axes[2].dilation == 1 ? window_.axes[2].kernel : 1) {}

  void read(int64_t row, int64_t rows, int64_t column, int64_t columns, void* to,
            int64_t stride) const override {
    // A run is a stretch of a row that is contiguous in the image too. Sizes are in bytes.
    const int64_t run = joined_ * tap_, begin = column * item_, end = begin + columns * item_;
    for (int64_t at = begin / run * run; at < end; at += run) {
      const int64_t first = std::max(at, begin);
      read_run(row, rows, at / tap_, first - at, std::min(run, end - at),
               static_cast<char*>(to) + (first - begin), stride * item_);
    }
  }

 private:
  /// Copies bytes `begin` to `end` of the run that starts at `tap`, for each of the rows.
  void read_run(int64_t row, int64_t rows, int64_t tap, int64_t begin, int64_t end, char* to,
                int64_t stride) const {
    const auto& [depth, height, width] = window_.axes;
    const int64_t tap_w = tap % width.kernel * width.dilation;
    const int64_t tap_h = tap / width.kernel % height.kernel * height.dilation;
    const int64_t tap_d = tap / width.kernel / height.kernel * depth.dilation;
    for (int64_t line = row / width.output, x = row % width.output; rows > 0; ++line, x = 0) {
      const int64_t plane = line / height.output, image = plane / depth.output;
      const int64_t h = height.start(line % height.output) + tap_h;
      const int64_t d = depth.start(plane % depth.output) + tap_d;
      const bool inside = h >= 0 && h < height.input && d >= 0 && d < depth.input;
      const int64_t line_start =
          inside ? ((image * depth.input + d) * height.input + h) * width.input : 0;
      for (; x < width.output && rows > 0; ++x, --rows, to += stride) {
        const int64_t w = width.start(x) + tap_w;
        const int64_t first = std::max(begin, std::clamp<int64_t>(-w, 0, joined_) * tap_);
        const int64_t last =
            inside ? std::min(end, std::clamp<int64_t>(width.input - w, 0, joined_) * tap_) : 0;
        if (last - first < end - begin) std::memset(to, 0, end - begin);
        if (last <= first) continue;
        std::memcpy(to + (first - begin), image_ + ((line_start + w) * pixel_ + first),
                    last - first);
      }
    }
  }

  const Window& window_;
  const int64_t item_, pixel_, tap_;
  const char* const image_;
  const int64_t joined_;  // How many taps make a run.
};

/// The weight viewed as `shape`, if its strides allow, and otherwise a copy.
Tensor filter_matrix(const Tensor& weight, IntSpan shape) {
  const std::optional<Dims> strides = view_strides(weight, shape);
  if (!strides) return viewed(contiguous(weight), shape);
  return weight.as_strided(shape, *strides, weight.storage_offset());
}

void convolve_by_products(const Convolution& conv) {
  const int64_t inputs = conv.weight.size(1), outputs = conv.out.size(-1);
  const int64_t taps = conv.window.count(&Axis::kernel);
  Gemm gemm{conv.out.dtype(), conv.out.numel() / outputs, outputs / conv.groups, taps * inputs};
  gemm.c_stride = gemm.addend_stride = outputs;
  gemm.activation = conv.activation;
  const Tensor filters = filter_matrix(conv.weight, Dims{outputs, inputs, taps});
  const bool pointwise = std::ranges::all_of(conv.window.axes, [](const Axis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.padding == 0;
  });
  for (int64_t group = 0; group < conv.groups; ++group) {
    const int64_t first = group * gemm.n;
    const Patches patches(conv, group);
    if (pointwise) {
      gemm.a = {address(conv.input, group * inputs), conv.input.size(-1), 1};
    } else {
      gemm.a_source = &patches;
    }
    gemm.b = right_matrix(filters, first * filters.stride(0), filters.stride(1), filters.stride(0));
    gemm.b.run = inputs;
    gemm.b.run_stride = filters.stride(2);
    gemm.c = output_address(conv.out, first);
    gemm.scale = address(conv.weight_scales, first);
    gemm.bias = address(conv.bias, first);
    gemm.norm = {address(conv.norm.mean, first), address(conv.norm.scale, first),
                 address(conv.norm.shift, first)};
    gemm.addend = address(conv.residual, first);
    const Multiplier multiplier(gemm, filters, conv.precision, conv.input_grid);
    multiplier(gemm);
  }
}

/// One filter for each channel: products would be one column wide, so vectors span the channels.
void convolve_depthwise(const Convolution& conv) {
  const DType dtype = conv.out.dtype();
  const int64_t channels = conv.groups, pixels = conv.window.count(&Axis::output);
  const int64_t image_size = conv.input.numel() / conv.input.size(0);
  const Tensor weights = contiguous(moved_dim(conv.weight, 0, conv.weight.dim() - 1), dtype);
  WindowReduction sum{.dtype = dtype,
                      .kind = WindowReduction::Kind::Weighted,
                      .channels = channels,
                      .weights = weights.data(),
                      .bias = address(conv.bias)};
  std::vector<Tap> taps;
  for (int64_t i = 0; i < conv.out.size(0) * pixels; ++i) {
    conv.window.covered(conv.window.position(i % pixels), taps);
    sum.image = address(conv.input, i / pixels * image_size);
    sum.taps = taps;
    sum.out = output_address(conv.out, i * channels);
    reduce_window_stub(Device::CPU, sum);
  }
  if (conv.norm.mean.defined()) {
    channel_affine_stub(
        Device::CPU,
        {dtype, conv.out.numel() / channels, channels, 1, conv.out.data(), conv.norm.mean.data(),
         conv.norm.scale.data(), conv.norm.shift.data(), output_address(conv.out)});
  }
  if (conv.activation == Activation::None) return;
  activate_stub(Device::CPU, dtype, conv.activation, conv.out.data(), output_address(conv.out),
                conv.out.numel());
}

/// Adds what one input pixel gives, as (channels, taps), to the output pixels under its window.
template <class T>
void scatter(const T* terms, int64_t channels, int64_t tap_count, const std::vector<Tap>& taps,
             T* image, int64_t pixel_size) {
  for (const Tap& tap : taps) {
    T* pixel = image + tap.pixel * pixel_size;
    for (int64_t c = 0; c < channels; ++c) pixel[c] += terms[c * tap_count + tap.tap];
  }
}

}  // namespace

void convolve(const Convolution& conv) {
  const ReleaseGil unlocked(product({conv.out.numel(), conv.weight.numel() / conv.out.size(-1)}));
  const bool depthwise = conv.groups > 1 && conv.groups == conv.input.size(-1) &&
                         conv.groups == conv.out.size(-1) && !conv.residual.defined();
  if (depthwise) return convolve_depthwise(conv);
  if (suits_winograd(conv) && convolve_by_winograd(conv)) return;
  convolve_by_products(conv);
}

void convolve_transposed(const Convolution& conv) {
  conv.bias.defined() ? copy_into(conv.out, conv.bias) : fill(conv.out, 0);
  const DType dtype = conv.out.dtype();
  const int64_t inputs = conv.input.size(-1), outputs = conv.weight.size(1);
  const int64_t tap_count = conv.window.count(&Axis::kernel), rows = conv.input.numel() / inputs;
  const int64_t pixels = rows / conv.input.size(0),
                image_size = conv.out.numel() / conv.out.size(0);
  Gemm gemm{dtype, 0, outputs * tap_count, inputs / conv.groups};
  const Tensor filters = filter_matrix(conv.weight, Dims{inputs, gemm.n});
  const int64_t block = std::min(rows, std::clamp<int64_t>((1 << 18) / gemm.n, 24, 144));
  const Tensor terms = Tensor::empty(Dims{block, gemm.n}, dtype);
  gemm.c = output_address(terms);
  gemm.c_stride = gemm.n;

  const ReleaseGil unlocked(product({conv.input.numel(), gemm.n}));
  std::vector<Tap> taps;
  for (int64_t group = 0; group < conv.groups; ++group) {
    gemm.b = right_matrix(filters, group * gemm.k * filters.stride(0), filters.stride(0),
                          filters.stride(1));
    const Multiplier multiplier(gemm, filters, conv.precision);
    for (int64_t row = 0; row < rows; row += block) {
      gemm.m = std::min(block, rows - row);
      gemm.a = {address(conv.input, row * inputs + group * gemm.k), inputs, 1};
      multiplier(gemm);
      for (int64_t i = row; i < row + gemm.m; ++i) {
        conv.window.covered(conv.window.position(i % pixels), taps);
        visit_real(dtype, [&]<class T>() {
          scatter(terms.data<T>() + (i - row) * gemm.n, outputs, tap_count, taps,
                  conv.out.mutable_data<T>() + i / pixels * image_size + group * outputs,
                  conv.out.size(-1));
        });
      }
    }
  }
}

}  // namespace pyinterp::nn
