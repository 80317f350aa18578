// Pooling in one dimension, which is pooling of an image one pixel high.
#include "kernels/aten.h"
#include "kernels/ops/nn_common.h"

namespace pyinterp::nn {
namespace {

using Pooled = std::tuple<Tensor, Tensor>;

Tensor as_image(const Tensor& self) {
  PYINTERP_CHECK(self.dim() == 2 || self.dim() == 3, "expected a 2-D or batched 3-D input, got ",
                 self.shape());
  return aten::unsqueeze(self, -2);
}

Pooled as_lines(const Pooled& images) {
  return {aten::squeeze(std::get<0>(images), -2), aten::squeeze(std::get<1>(images), -2)};
}

Dims with_height(int64_t height, IntSpan width, const char* name) {
  PYINTERP_CHECK(width.size() == 1, name, " must have 1 value, got ", width);
  return {height, width[0]};
}

struct Line {
  Line(IntSpan size, IntSpan step, IntSpan pad)
      : kernel(with_height(1, size, "kernel_size")),
        stride(with_height(1, step.empty() ? size : step, "stride")),
        padding(with_height(0, pad, "padding")) {}
  Dims kernel, stride, padding;
};

Pooled max_pool1d_with_indices(const Tensor& self, IntSpan kernel, IntSpan stride, IntSpan padding,
                               IntSpan dilation, bool ceil_mode) {
  const Line line(kernel, stride, padding);
  return as_lines(aten::max_pool2d_with_indices.call<Pooled>(
      as_image(self), line.kernel, line.stride, line.padding, with_height(1, dilation, "dilation"),
      ceil_mode));
}

Tensor max_pool1d(const Tensor& self, IntSpan kernel, IntSpan stride, IntSpan padding,
                  IntSpan dilation, bool ceil_mode) {
  return std::get<0>(max_pool1d_with_indices(self, kernel, stride, padding, dilation, ceil_mode));
}

Tensor avg_pool1d(const Tensor& self, IntSpan kernel, IntSpan stride, IntSpan padding,
                  bool ceil_mode, bool counts_padding) {
  const Line line(kernel, stride, padding);
  return aten::squeeze(aten::avg_pool2d(as_image(self), line.kernel, line.stride, line.padding,
                                        ceil_mode, counts_padding),
                       -2);
}

Tensor adaptive_avg_pool1d(const Tensor& self, IntSpan size) {
  return aten::squeeze(
      aten::adaptive_avg_pool2d(as_image(self), with_height(1, size, "output_size")), -2);
}

Pooled adaptive_max_pool1d(const Tensor& self, IntSpan size) {
  return as_lines(
      aten::adaptive_max_pool2d.call<Pooled>(as_image(self), with_height(1, size, "output_size")));
}

}  // namespace

PYINTERP_BUILTINS(m) {
  const char* window = "(Tensor self, int[1] kernel_size, int[1] stride=[], int[1] padding=[0], ";
  const std::string max = concat(window, "int[1] dilation=[1], bool ceil_mode=False) -> ");
  m.composite(concat("max_pool1d_with_indices", max, "(Tensor, Tensor)").c_str(),
              max_pool1d_with_indices);
  m.composite(concat("max_pool1d", max, "Tensor").c_str(), max_pool1d);
  m.composite(
      concat("avg_pool1d", window, "bool ceil_mode=False, bool count_include_pad=True) -> Tensor")
          .c_str(),
      avg_pool1d);
  m.composite("adaptive_avg_pool1d(Tensor self, int[1] output_size) -> Tensor",
              adaptive_avg_pool1d);
  m.composite("adaptive_max_pool1d(Tensor self, int[1] output_size) -> (Tensor, Tensor)",
              adaptive_max_pool1d);
}

}  // namespace pyinterp::nn
