// Max and average pooling in two and three dimensions, with fixed or adaptive windows.
#include <algorithm>

#include "kernels/aten.h"
#include "kernels/ops/conv/pool_run.h"
#include "kernels/ops/conv/window.h"

namespace pyinterp::nn {

DEFINE_DISPATCH(pool_run_stub);

namespace {

using Kind = WindowReduction::Kind;
using Position = std::array<int64_t, 3>;
using Pooled = std::tuple<Tensor, Tensor>;

struct Pooling {
  Kind kind;
  Window window;
  bool adaptive = false;
  bool wants_indices = false;
  bool counts_padding = false;
  std::optional<int64_t> divisor = {};
};

/// The sizes of the last `rank` dimensions.
IntSpan image_sizes(const Tensor& self, int64_t rank) {
  PYINTERP_CHECK(self.dim() == rank + 1 || self.dim() == rank + 2, "expected a ", rank + 1,
                 "-D or batched ", rank + 2, "-D input, got ", self.shape());
  PYINTERP_CHECK(product(self.shape().last(rank + 1)) > 0, "only the batch may be empty, got ",
                 self.shape());
  return self.shape().last(rank);
}

Window sliding_window(const Tensor& self, int64_t rank, IntSpan kernel, IntSpan stride,
                      IntSpan padding, IntSpan dilation, bool ceil_mode) {
  Window window(image_sizes(self, rank), kernel, stride.empty() ? kernel : stride, padding,
                dilation);
  for (const Axis& axis : window.used()) {
    PYINTERP_CHECK(axis.padding <= axis.kernel / 2, "padding ", padding,
                   " must be at most half of the kernel size ", kernel);
  }
  window.slide(ceil_mode);
  return window;
}

Window adaptive_window(const Tensor& self, size_t rank, IntSpan output_size) {
  PYINTERP_CHECK(output_size.size() == rank, "output_size must have ", rank, " values, got ",
                 output_size);
  Window window(image_sizes(self, rank), Dims{1}, Dims{1}, Dims{0}, Dims{1});
  const Dims outputs = per_dimension(output_size, rank, "output_size", 0);
  for (size_t i = 0; i < rank; ++i) window.used()[i].output = outputs[i];
  return window;
}

/// An adaptive window is, at each position, a fixed one with a place and size of its own.
void cover_adaptively(Window window, const Position& position, std::vector<Tap>& taps) {
  for (int i = 0; i < 3; ++i) {
    Axis& axis = window.axes[i];
    const int64_t start = position[i] * axis.input / axis.output;
    axis.kernel = ceil_div((position[i] + 1) * axis.input, axis.output) - start;
    axis.padding = -start;
  }
  window.covered({}, taps);
}

/// The size of a window, with its padding but without what ceil_mode puts beyond that.
double padded_size(const Window& window, const Position& position) {
  double size = 1;
  for (int i = 0; i < 3; ++i) {
    const Axis& axis = window.axes[i];
    size *= std::min(axis.kernel, axis.input + axis.padding - axis.start(position[i]));
  }
  return size;
}

void reduce_windows(const Pooling& pooling, const Tensor& x, const Tensor& out,
                    const Tensor& indices) {
  const Window& window = pooling.window;
  const int64_t channels = x.size(-1), pixels = window.count(&Axis::output);
  const int64_t image_size = x.numel() / x.size(0);
  const ReleaseGil unlocked(x.numel());
  WindowReduction reduction{x.dtype(), pooling.kind, channels};
  std::vector<Tap> taps;
  for (int64_t i = 0; i < x.size(0) * pixels; ++i) {
    const Position position = window.position(i % pixels);
    pooling.adaptive ? cover_adaptively(window, position, taps) : window.covered(position, taps);
    reduction.image = address(x, i / pixels * image_size);
    reduction.taps = taps;
    reduction.out = output_address(out, i * channels);
    reduction.indices = static_cast<int64_t*>(output_address(indices, i * channels));
    reduction.divisor = pooling.divisor          ? *pooling.divisor
                        : pooling.counts_padding ? padded_size(window, position)
                                                 : taps.size();
    reduce_window_stub(Device::CPU, reduction);
  }
}

/// Whether vectors should span a line of outputs, which needs no transposing, and not the channels.
/// Without dilation every window has a pixel.
bool suits_planes(const Tensor& self, const Pooling& pooling) {
  const Axis& width = pooling.window.axes[2];
  return !pooling.adaptive && !self.is_meta() && self.numel() > 0 && self.is_contiguous() &&
         !has_channels_last(self) && width.output >= 32 && width.kernel <= width.input &&
         std::ranges::all_of(pooling.window.axes, [](const Axis& a) { return a.dilation == 1; });
}

template <class T>
void divide_sums(const Pooling& pooling, const Tensor& sums) {
  const auto covered = [&](const Axis& axis, int64_t position) {
    const int64_t start = axis.start(position), margin = pooling.counts_padding ? axis.padding : 0;
    return static_cast<double>(std::min(start + axis.kernel, axis.input + margin) -
                               std::max(start, -margin));
  };
  const auto& [depth, height, width] = pooling.window.axes;
  const int64_t lines = depth.output * height.output;
  std::vector<T> divisors(width.output);
  for (int64_t line = 0; line < lines; ++line) {
    const double rows =
        covered(depth, line / height.output) * covered(height, line % height.output);
    for (int64_t i = 0; i < width.output; ++i)
      divisors[i] = static_cast<T>(pooling.divisor ? *pooling.divisor : rows * covered(width, i));
    for (int64_t at = line * width.output; at < sums.numel(); at += lines * width.output) {
      T* row = sums.mutable_data<T>() + at;
      std::transform(row, row + width.output, divisors.begin(), row, std::divides());
    }
  }
}

Pooled pool_planes(const Tensor& self, const Pooling& pooling) {
  const Window& window = pooling.window;
  Dims shape = self.shape().first(self.dim() - window.rank);
  const int64_t planes = product(shape);
  for (const int64_t side : window.sizes(&Axis::output)) shape.push_back(side);
  const Tensor x = cast(self, real_dtype(self.dtype())), out = Tensor::empty(shape, x.dtype());
  const Tensor indices = pooling.wants_indices ? Tensor::empty(shape, DType::Int64) : Tensor();
  fill(out, pooling.kind == Kind::Max ? -double{INFINITY} : 0.0);
  if (indices.defined()) fill(indices, -1);
  const ReleaseGil unlocked(x.numel());
  const int64_t pixels = x.numel() / planes, outputs = out.numel() / planes;
  window.for_each_run(planes, [&](int64_t plane, const TapRun& run) {
    const int64_t at = plane * outputs + run.output;
    pool_run_stub(Device::CPU, {x.dtype(), pooling.kind, address(x, plane * pixels), run.pixel,
                                window.axes[2].stride, run.count, output_address(out, at),
                                static_cast<int64_t*>(output_address(indices, at))});
  });
  if (pooling.kind == Kind::Mean)
    visit_real(x.dtype(), [&]<class T>() { divide_sums<T>(pooling, out); });
  return {cast(out, self.dtype()), indices};
}

/// The result, and the indices if they are wanted.
Pooled pool(const Tensor& self, const Pooling& pooling) {
  // float64 holds every value of the narrower integers, so their maxima are exact.
  const bool exact = pooling.kind == Kind::Max && is_integer(self.dtype()) && !pooling.adaptive &&
                     self.dtype() != DType::Int64;
  if (!exact) check_floating(self);
  if (suits_planes(self, pooling)) return pool_planes(self, pooling);
  const bool batched = self.shape().size() == pooling.window.rank + 2;
  Dims shape = self.shape(), strides = self.strides();
  if (!batched) shape.insert_at(0, 1), strides.insert_at(0, 0);
  const Tensor images = self.as_strided(shape, strides, self.storage_offset());

  const auto blank = [&](DType dtype) {
    return empty_pixels(shape[0], pooling.window.sizes(&Axis::output), shape[1], dtype,
                        self.device());
  };
  const Tensor out = blank(real_dtype(self.dtype()));
  const Tensor indices = pooling.wants_indices ? blank(DType::Int64) : Tensor();
  if (!out.is_meta() && out.numel() > 0) {
    reduce_windows(pooling, to_pixels(images, out.dtype()), out, indices);
  }
  const auto finish = [&](const Tensor& pixels, DType dtype) {
    const Tensor result = from_pixels(pixels, dtype, batched && has_channels_last(self));
    return batched ? result : viewed(result, result.shape().subspan(1));
  };
  return {finish(out, self.dtype()), indices.defined() ? finish(indices, DType::Int64) : Tensor()};
}

template <int Rank>
Pooled max_pool_with_indices(const Tensor& self, IntSpan kernel, IntSpan stride, IntSpan padding,
                             IntSpan dilation, bool ceil_mode) {
  const Window window = sliding_window(self, Rank, kernel, stride, padding, dilation, ceil_mode);
  return pool(self, {.kind = Kind::Max, .window = window, .wants_indices = true});
}

template <int Rank>
Tensor max_pool(const Tensor& self, IntSpan kernel, IntSpan stride, IntSpan padding,
                IntSpan dilation, bool ceil_mode) {
  const Op& inner = Rank == 2 ? aten::max_pool2d_with_indices : aten::max_pool3d_with_indices;
  if (!all_plain_float32({self}) || !inner.unobserved()) {
    return std::get<0>(inner.call<Pooled>(self, kernel, stride, padding, dilation, ceil_mode));
  }
  const Window window = sliding_window(self, Rank, kernel, stride, padding, dilation, ceil_mode);
  return std::get<0>(pool(self, {Kind::Max, window}));
}

template <int Rank>
Tensor avg_pool(const Tensor& self, IntSpan kernel, IntSpan stride, IntSpan padding, bool ceil_mode,
                bool counts_padding, std::optional<int64_t> divisor) {
  PYINTERP_CHECK(divisor != 0, "divisor_override must not be 0");
  const Window window = sliding_window(self, Rank, kernel, stride, padding, Dims{1}, ceil_mode);
  return std::get<0>(pool(self, {.kind = Kind::Mean,
                                 .window = window,
                                 .counts_padding = counts_padding,
                                 .divisor = divisor}));
}

template <int Rank>
Pooled adaptive_max_pool(const Tensor& self, IntSpan output_size) {
  return pool(self, {Kind::Max, adaptive_window(self, Rank, output_size), true, true});
}

template <int Rank>
Tensor adaptive_avg_kernel(const Tensor& self, IntSpan output_size) {
  return std::get<0>(pool(self, {Kind::Mean, adaptive_window(self, Rank, output_size), true}));
}

template <int Rank>
Tensor adaptive_avg_pool(const Tensor& self, IntSpan output_size) {
  const Op& inner = Rank == 2 ? aten::_adaptive_avg_pool2d : aten::_adaptive_avg_pool3d;
  if (!same_shape(output_size, Dims(Rank, 1))) return inner(self, output_size);
  return aten::mean_dim(self, Rank == 2 ? Dims{-1, -2} : Dims{-1, -2, -3}, true);
}

template <int Rank>
void define_pooling(Builtins& m) {
  const std::string ints = concat("int[", Rank, "] ");
  const std::string window =
      concat("(Tensor self, ", ints, "kernel_size, ", ints, "stride=[], ", ints, "padding=0, ");
  const std::string max = concat(window, ints, "dilation=1, bool ceil_mode=False) -> ");
  const std::string adaptive =
      concat("adaptive_avg_pool", Rank, "d(Tensor self, SymInt[", Rank, "] output_size) -> Tensor");
  m.kernel(concat("max_pool", Rank, "d_with_indices", max, "(Tensor, Tensor)").c_str(),
           max_pool_with_indices<Rank>);
  m.composite(concat("max_pool", Rank, "d", max, "Tensor").c_str(), max_pool<Rank>);
  m.kernel(concat("avg_pool", Rank, "d", window,
                  "bool ceil_mode=False, bool count_include_pad=True, int? divisor_override=None) "
                  "-> Tensor")
               .c_str(),
           avg_pool<Rank>);
  m.kernel(
      concat("adaptive_max_pool", Rank, "d(Tensor self, ", ints, "output_size) -> (Tensor, Tensor)")
          .c_str(),
      adaptive_max_pool<Rank>);
  m.kernel(("_" + adaptive).c_str(), adaptive_avg_kernel<Rank>);
  m.composite(adaptive.c_str(), adaptive_avg_pool<Rank>);
}

}  // namespace

PYINTERP_BUILTINS(m) {
  define_pooling<2>(m);
  define_pooling<3>(m);
}

}  // namespace pyinterp::nn
