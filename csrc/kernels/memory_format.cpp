#include "kernels/memory_format.h"

#include "kernels/iterator/layout.h"

namespace pyinterp {
namespace {

constexpr int64_t kOrder2d[] = {1, 3, 2, 0}, kOrder3d[] = {1, 4, 3, 2, 0};

/// The dimensions of a channels-last format, fastest first.
IntSpan order_of(MemoryFormat format) {
  return format == MemoryFormat::ChannelsLast ? IntSpan(kOrder2d) : IntSpan(kOrder3d);
}

}  // namespace

Dims format_strides(IntSpan shape, MemoryFormat format) {
  PYINTERP_CHECK(format != MemoryFormat::Preserve, "preserve_format has no strides of its own");
  if (format == MemoryFormat::Contiguous) return contiguous_strides(shape);
  const IntSpan order = order_of(format);
  PYINTERP_CHECK(shape.size() == order.size(), "this channels-last format needs a tensor of rank ",
                 order.size(), ", got shape ", shape);
  return dense_strides(shape, order);
}

bool is_contiguous(const Tensor& tensor, MemoryFormat format) {
  if (format == MemoryFormat::Contiguous || format == MemoryFormat::Preserve) {
    return tensor.is_contiguous();
  }
  if (tensor.dim() != std::ssize(order_of(format))) return false;
  int64_t expected = 1;
  for (int64_t d : order_of(format)) {
    if (tensor.size(d) != 1 && tensor.stride(d) != expected) return false;
    expected *= tensor.size(d);
  }
  return true;
}

MemoryFormat suggested_format(const Tensor& tensor) {
  if ((tensor.dim() != 4 && tensor.dim() != 5) || tensor.numel() == 0 || tensor.stride(1) == 0) {
    return MemoryFormat::Contiguous;
  }
  const auto format = tensor.dim() == 4 ? MemoryFormat::ChannelsLast : MemoryFormat::ChannelsLast3d;
  uint64_t least = 0;
  for (int64_t d : order_of(format)) {
    const auto stride = static_cast<uint64_t>(tensor.stride(d));
    // If only the batch is larger than 1, the strides say nothing.
    const bool ambiguous = d == 0 && least == static_cast<uint64_t>(tensor.stride(1));
    if (stride < least || ambiguous) return MemoryFormat::Contiguous;
    least = stride * tensor.size(d);
  }
  return format;
}

}  // namespace pyinterp
