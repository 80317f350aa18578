// Operators that rearrange the pixels of an image: im2col, col2im, and pixel_shuffle and its
// inverse.
#include "kernels/ops/conv/window.h"
#include "kernels/ops/shape/geometry.h"

namespace pyinterp::nn {
namespace {

/// Calls `fn(pixel, entry)` for each pair of offsets, in contiguous (planes, pixels) images and
/// (planes, taps, windows) columns, that stand for the same element.
template <class Fn>
void for_each_entry(const Window& window, int64_t planes, Fn fn) {
  const int64_t pixels = window.count(&Axis::input), windows = window.count(&Axis::output);
  const int64_t tap_count = window.count(&Axis::kernel);
  const ReleaseGil unlocked(product({planes, tap_count, windows}));
  const int64_t stride = window.axes[2].stride;
  window.for_each_run(planes, [&](int64_t plane, const TapRun& run) {
    const int64_t pixel = plane * pixels + run.pixel;
    const int64_t entry = (plane * tap_count + run.tap) * windows + run.output;
    for (int64_t i = 0; i < run.count; ++i) fn(pixel + i * stride, entry + i);
  });
}

Tensor zeros_for(const Tensor& self, IntSpan shape) {
  check_floating(self);
  const Tensor out = Tensor::empty(shape, real_dtype(self.dtype()), self.device());
  fill(out, 0);
  return out;
}

Tensor im2col(const Tensor& self, IntSpan kernel, IntSpan dilation, IntSpan padding,
              IntSpan stride) {
  PYINTERP_CHECK((self.dim() == 3 || self.dim() == 4) && product(self.shape().last(3)) > 0,
                 "expected a 3-D or batched 4-D input with pixels, got ", self.shape());
  Window window(self.shape().last(2), kernel, stride, padding, dilation);
  window.slide();
  const IntSpan planes = self.shape().first(self.dim() - 2);
  Dims shape = planes;
  shape.back() = product({shape.back(), window.count(&Axis::kernel)});
  shape.push_back(window.count(&Axis::output));
  const Tensor out = zeros_for(self, shape), x = contiguous(self, out.dtype());
  visit_real(out.dtype(), [&]<class T>() {
    T* columns = out.mutable_data<T>();
    const T* images = x.data<T>();
    for_each_entry(window, out.is_meta() ? 0 : product(planes),
                   [&](int64_t pixel, int64_t entry) { columns[entry] = images[pixel]; });
  });
  return cast(out, self.dtype());
}

Tensor col2im(const Tensor& self, IntSpan size, IntSpan kernel, IntSpan dilation, IntSpan padding,
              IntSpan stride) {
  PYINTERP_CHECK(size.size() == 2, "output_size must have 2 values, got ", size);
  Window window(size, kernel, stride, padding, dilation);
  window.slide();
  const int64_t taps = window.count(&Axis::kernel), windows = window.count(&Axis::output);
  PYINTERP_CHECK((self.dim() == 2 || self.dim() == 3) && self.size(-2) > 0 &&
                     self.size(-2) % taps == 0 && self.size(-1) == windows,
                 "expected ([batch,] channels x ", taps, ", ", windows, "), got ", self.shape());
  Dims shape = self.shape().first(self.dim() - 1);
  shape.back() /= taps;
  const int64_t planes = product(shape);
  for (const int64_t side : size) shape.push_back(side);
  const Tensor out = zeros_for(self, shape), x = contiguous(self, out.dtype());
  visit_real(out.dtype(), [&]<class T>() {
    T* images = out.mutable_data<T>();
    const T* columns = x.data<T>();
    for_each_entry(window, out.is_meta() ? 0 : planes,
                   [&](int64_t pixel, int64_t entry) { images[pixel] += columns[entry]; });
  });
  return cast(out, self.dtype());
}

/// Moves pixels between `deep`, of (..., C r r, H, W), and `wide`, of (..., C, H r, W r).
template <bool Widens>
Tensor shuffle_pixels(const Tensor& self, int64_t r) {
  PYINTERP_CHECK(self.dim() >= 3, "expected (..., channels, height, width), got ", self.shape());
  PYINTERP_CHECK(r > 0 && r <= INT32_MAX, "the factor must be from 1 to ", INT32_MAX, ", got ", r);
  Dims shape = self.shape();
  const int64_t factors[] = {r * r, r, r};
  for (int i = 0; i < 3; ++i) {
    int64_t& size = shape[self.dim() - 3 + i];
    const bool shrinks = (i == 0) == Widens;
    PYINTERP_CHECK(!shrinks || size % factors[i] == 0, "size ", size, " of ", self.shape(),
                   " is not a multiple of ", factors[i]);
    size = shrinks ? size / factors[i] : checked_mul(size, factors[i]);
  }
  const Tensor out = Tensor::empty(shape, self.dtype(), self.device());
  if (out.numel() == 0) return out;
  const Tensor x = contiguous(self), &deep = Widens ? x : out, &wide = Widens ? out : x;
  const int64_t h = deep.size(-2), w = deep.size(-1), plane = r * r * h * w;
  const Dims split{out.numel() / plane, h, r, w, r};
  const Tensor deep_view =
      deep.as_strided(split, Dims{plane, w, r * h * w, 1, h * w}, deep.storage_offset());
  Widens ? copy_into(viewed(wide, split), deep_view) : copy_into(deep_view, viewed(wide, split));
  return out;
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.kernel(
      "im2col(Tensor self, int[2] kernel_size, int[2] dilation, int[2] padding, int[2] stride) -> "
      "Tensor",
      im2col);
  m.kernel(
      "col2im(Tensor self, SymInt[2] output_size, int[2] kernel_size, int[2] dilation, int[2] "
      "padding, int[2] stride) -> Tensor",
      col2im);
  m.kernel("pixel_shuffle(Tensor self, int upscale_factor) -> Tensor", shuffle_pixels<true>);
  m.kernel("pixel_unshuffle(Tensor self, int downscale_factor) -> Tensor", shuffle_pixels<false>);
}

}  // namespace pyinterp::nn
