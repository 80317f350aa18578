// Joining tensors.
#include <algorithm>
#include <cstring>

#include "kernels/aten.h"
#include "kernels/builtin.h"
#include "kernels/copy.h"
#include "kernels/memory_format.h"
#include "kernels/ops/shape/geometry.h"
#include "pyinterp/caller.h"

namespace pyinterp {
namespace {

/// A tensor of shape (0,) may be joined to any other, and only lends its dtype.
bool is_placeholder(const Tensor& tensor) { return tensor.dim() == 1 && tensor.numel() == 0; }

/// Interleaves the rows of contiguous tensors, where a row is everything from `dim` on.
void interleave(const Tensor& out, TensorList tensors, int64_t dim) {
  const int64_t rows = checked_numel(out.shape().first(dim)), size = item_size(out.dtype());
  std::vector<std::span<const char>> next;
  for (const Tensor& tensor : tensors) {
    if (tensor.numel() > 0) next.emplace_back(tensor.data<char>(), tensor.numel() / rows * size);
  }
  char* to = out.mutable_data<char>();
  const ReleaseGil unlocked(out.numel());
  for (int64_t row = 0; row < rows; ++row) {
    for (const auto& part : next) {
      std::memcpy(to, part.data() + row * part.size(), part.size());
      to += part.size();
    }
  }
}

Tensor cat(TensorList tensors, int64_t dim) {
  PYINTERP_CHECK_AS(Value, !tensors.empty(), "expected at least one tensor");
  const Tensor* first = nullptr;
  DType dtype = tensors[0].dtype();
  MemoryFormat format = suggested_format(tensors[0]);
  for (const Tensor& tensor : tensors) {
    PYINTERP_CHECK(tensor.dim() > 0, "cannot concatenate a 0-d tensor");
    PYINTERP_CHECK(tensor.device() == tensors[0].device(), "expected tensors on one device, got ",
                   tensors[0].device(), " and ", tensor.device());
    dtype = promote_types(dtype, tensor.dtype());
    if (suggested_format(tensor) != format) format = MemoryFormat::Contiguous;
    if (!first && !is_placeholder(tensor)) first = &tensor;
  }
  if (!first) return Tensor::empty(Dims{0}, dtype, tensors[0].device());

  dim = wrap_dim(dim, first->dim());
  Dims shape = first->shape();
  int64_t total = 0;
  bool plain = format == MemoryFormat::Contiguous && first->device() == Device::CPU;
  for (const Tensor& tensor : tensors) {
    if (is_placeholder(tensor)) continue;
    if (tensor.dim() == first->dim()) shape[dim] = tensor.size(dim);
    PYINTERP_CHECK(same_shape(tensor.shape(), shape), "cannot concatenate ", first->shape(),
                   " and ", tensor.shape(), " along dimension ", dim,
                   ": the other sizes must match");
    total = checked_add(total, shape[dim]);
    plain = plain && tensor.is_contiguous() && tensor.dtype() == dtype;
  }
  shape[dim] = total;
  Tensor out = Tensor::empty_strided(shape, format_strides(shape, format), dtype, first->device());
  if (out.is_meta() || out.numel() == 0) return out;
  // Short rows are better copied a column at a time.
  if (plain && (dim == 0 || out.stride(dim - 1) >= 8 * std::ssize(tensors))) {
    interleave(out, tensors, dim);
    return out;
  }
  int64_t offset = 0;
  for (const Tensor& tensor : tensors) {
    if (tensor.numel() == 0) continue;
    copy_into(out.as_strided(tensor.shape(), out.strides(), offset), tensor);
    offset += tensor.size(dim) * out.stride(dim);
  }
  return out;
}

Tensor concatenate(TensorList tensors, int64_t dim) { return aten::cat(tensors, dim); }

void check_not_empty(TensorList tensors) {
  PYINTERP_CHECK(!tensors.empty(), "expected at least one tensor");
}

Tensor stack(TensorList tensors, int64_t dim) {
  check_not_empty(tensors);
  Dims shape = tensors[0].shape();
  dim = wrap_dim(dim, tensors[0].dim() + 1);
  for (const Tensor& tensor : tensors) {
    PYINTERP_CHECK(same_shape(tensor.shape(), shape), "cannot stack ", shape, " and ",
                   tensor.shape(), ": the shapes must be equal");
  }
  if (dim < tensors[0].dim()) {
    shape.insert_at(dim, std::ssize(tensors));
    return aten::reshape(aten::cat(tensors, dim), shape);
  }
  std::vector<Tensor> columns;
  for (const Tensor& tensor : tensors) columns.push_back(aten::unsqueeze(tensor, dim));
  return aten::cat(columns, dim);
}

Tensor hstack(TensorList tensors) {
  check_not_empty(tensors);
  const auto parts = aten::atleast_1d.call<std::vector<Tensor>>(tensors);
  return aten::cat(parts, parts.at(0).dim() == 1 ? 0 : 1);
}

Tensor vstack(TensorList tensors) {
  check_not_empty(tensors);
  return aten::cat(aten::atleast_2d.call<Value>(tensors), 0);
}

Tensor diff(const Tensor& self, int64_t n, int64_t dim, OptionalTensor prepend,
            OptionalTensor append) {
  PYINTERP_CHECK(self.dim() > 0, "expected at least one dimension");
  PYINTERP_CHECK(n >= 0, "n must not be negative, got ", n);
  if (n == 0) return aten::copy_(aten::zeros_like(self), self);
  std::vector<Tensor> parts;
  for (OptionalTensor part : {prepend, OptionalTensor(self), append}) {
    if (part) parts.push_back(*part);
  }
  Tensor result = parts.size() == 1 ? self : aten::cat(parts, dim);
  const Op& subtract = result.dtype() == DType::Bool ? aten::logical_xor : aten::sub;
  int64_t length = result.size(dim);
  for (n = std::min(n, length); n > 0;) {
    check_interrupt();
    // Without data, one step gives the shape that any number of them would.
    const int64_t steps = result.is_meta() || result.numel() == 0 ? n : 1;
    n -= steps;
    length -= steps;
    const Tensor earlier = aten::narrow(result, dim, 0, length);
    result = subtract(aten::narrow(result, dim, steps, length), earlier);
  }
  return result;
}

}  // namespace

PYINTERP_BUILTINS(m) {
  // The composite key also serves an empty list, which names no backend.
  m.add("cat(Tensor[] tensors, int dim=0) -> Tensor",
        {DispatchKey::CPU, DispatchKey::CompositeExplicitAutograd}, make_kernel(cat));
  m.composite("concat(Tensor[] tensors, int dim=0) -> Tensor", concatenate);
  m.composite("concatenate(Tensor[] tensors, int dim=0) -> Tensor", concatenate);
  m.any_device("stack(Tensor[] tensors, int dim=0) -> Tensor", stack);
  m.composite("hstack(Tensor[] tensors) -> Tensor", hstack);
  m.composite("vstack(Tensor[] tensors) -> Tensor", vstack);
  m.composite(
      "diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None) -> Tensor",
      diff);
}

}  // namespace pyinterp
