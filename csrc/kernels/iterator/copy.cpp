#include "kernels/copy.h"

#include <cstring>

#include "kernels/iterator/chunks.h"
#include "kernels/iterator/layout.h"

namespace pyinterp {
namespace {

void copy_on_cpu(const TensorIterator& iter) {
  if (iter.dtype(0) == iter.dtype(1)) {
    return iter.for_each_block([size = item_size(iter.dtype())](const TensorIterator::Block& b) {
      move_elements_stub(Device::CPU, grid_at(b, 0, 0, 0), grid_at(b, 1, 0, 0), size, b.count,
                         b.rows);
    });
  }
  if (iter.is_contiguous()) {
    const ReleaseGil unlocked(iter.numel());
    return convert_elements_stub(Device::CPU, iter.data_ptr(0), iter.dtype(0), iter.data_ptr(1),
                                 iter.dtype(1), iter.numel());
  }
  const auto pass_on = [](char* const* data, int64_t count, const void* context) {
    const DType dtype = *static_cast<const DType*>(context);
    convert_elements_stub(Device::CPU, data[0], dtype, data[1], dtype, count);
  };
  const DType dtype = iter.dtype(0);
  run_in_chunks(iter, {pass_on, &dtype, {dtype, dtype}});
}

/// Copies the bytes from the first element to the last, between tensors that are laid out alike.
void transfer(const Tensor& dst, const Tensor& src) {
  privateuse1_backend().copy(dst.mutable_data(), dst.device(), src.data(), src.device(),
                             extent(src) * item_size(src.dtype()));
}

Tensor laid_out_like(const Tensor& tensor, Device device) {
  return Tensor::empty_strided(tensor.shape(), tensor.strides(), tensor.dtype(), device);
}

/// A backend only moves bytes, so broadcasts, casts and changes of layout happen on the CPU.
void copy_with_backend(const Tensor& dst, const Tensor& src) {
  check_no_partial_overlap(dst, src);
  if (dst.dtype() == src.dtype() && same_shape(dst.shape(), src.shape()) &&
      same_shape(dst.strides(), src.strides()) && is_dense(dst))
    return transfer(dst, src);
  if (src.device() != Device::CPU) {
    const Tensor staged = laid_out_like(src, Device::CPU);
    transfer(staged, src);
    return copy_into(dst, staged);
  }
  const Tensor staged = laid_out_like(dst, Device::CPU);
  if (!is_dense(dst)) transfer(staged, dst);  // What lies in the gaps must survive.
  copy_into(staged, src);
  transfer(dst, staged);
}

/// A copy that moves no data still makes every check.
void check_copy(const Tensor& dst, const Tensor& src) {
  const Tensor shape_only = laid_out_like(src, Device::Meta);
  const Tensor target = laid_out_like(dst, Device::Meta);
  const Tensor* inputs[] = {&shape_only};
  dst.mutable_data();
  TensorIterator(&target, inputs, Promotion::Copy);
}

/// Whether a copy is one move of bytes, which needs no iterator.
bool is_flat_copy(const Tensor& dst, const Tensor& src) {
  return dst.device() == Device::CPU && src.device() == Device::CPU && dst.dtype() == src.dtype() &&
         dst.is_contiguous() && src.is_contiguous() && dst.numel() > 0 &&
         same_shape(dst.shape(), src.shape());
}

Tensor copied_into(Tensor dst, const Tensor& src) {
  copy_into(dst, src);
  return dst;
}

}  // namespace

void copy_into(const Tensor& dst, const Tensor& src) {
  if (is_same_view(dst, src)) {
    dst.mutable_data();
  } else if (is_flat_copy(dst, src)) {
    void* to = dst.mutable_data();
    check_no_partial_overlap(dst, src);
    const ReleaseGil unlocked(dst.numel());
    std::memmove(to, src.data(), dst.numel() * item_size(dst.dtype()));
  } else if (dst.device() == Device::CPU && src.device() == Device::CPU) {
    const Tensor* inputs[] = {&src};
    copy_on_cpu(TensorIterator(&dst, inputs, Promotion::Copy));
  } else {
    check_copy(dst, src);
    if (dst.is_meta()) return;
    PYINTERP_CHECK_AS(NotImplemented, !src.is_meta(), "cannot copy out of a meta tensor: it has ",
                      "no data");
    if (dst.numel() != 0) copy_with_backend(dst, src);
  }
}

void fill(const Tensor& tensor, Scalar value) {
  value.check_fits(tensor.dtype());
  const Tensor number = Tensor::wrap_number(value);
  if (tensor.is_contiguous() && tensor.device() == Device::CPU) {
    const int64_t size = item_size(tensor.dtype());
    char* data = tensor.mutable_data<char>();
    alignas(8) char element[8];
    convert_elements_stub(Device::CPU, element, tensor.dtype(), number.data(), number.dtype(), 1);
    const ReleaseGil unlocked(tensor.numel());
    return move_elements_stub(Device::CPU, {data, size, 0}, {element, 0, 0}, size, tensor.numel(),
                              1);
  }
  // Unlike a copy, a fill may write to an expanded tensor: each address is visited once.
  Dims shape = tensor.shape();
  for (size_t d = 0; d < shape.size(); ++d) {
    if (tensor.strides()[d] == 0 && shape[d] > 1) shape[d] = 1;
  }
  copy_into(tensor.as_strided(shape, tensor.strides(), tensor.storage_offset()), number);
}

Tensor contiguous(const Tensor& tensor) { return contiguous(tensor, tensor.dtype()); }

Tensor contiguous(const Tensor& tensor, DType dtype) {
  if (tensor.is_contiguous() && tensor.dtype() == dtype) return tensor;
  return copied_into(Tensor::empty(tensor.shape(), dtype, tensor.device()), tensor);
}

Tensor cast(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  return copied_into(
      Tensor::empty_strided(tensor.shape(), preserved_strides(tensor), dtype, tensor.device()),
      tensor);
}

}  // namespace pyinterp
