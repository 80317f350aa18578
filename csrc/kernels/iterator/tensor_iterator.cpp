#include "pyinterp/tensor_iterator.h"

#include "kernels/iterator/layout.h"
#include "pyinterp/caller.h"

namespace pyinterp {
namespace {

/// The strides of `tensor` once it is broadcast to `shape`.
Dims broadcast_strides(const Tensor& tensor, IntSpan shape) {
  Dims strides(shape.size());
  const size_t skipped = shape.size() - tensor.shape().size();
  for (size_t d = skipped; d < shape.size(); ++d) {
    if (tensor.shape()[d - skipped] == shape[d]) strides[d] = tensor.strides()[d - skipped];
  }
  return strides;
}

char* address(const Tensor& tensor) { return const_cast<char*>(tensor.data<char>()); }

}  // namespace

TensorIterator::TensorIterator(const Tensor* out, std::span<const Tensor* const> inputs,
                               Promotion promotion, Args parameters)
    : parameters_(parameters), count_(static_cast<int>(inputs.size()) + 1) {
  PYINTERP_CHECK(count_ > 1 && count_ <= kMaxOperands, "a TensorIterator takes 1 to ", kMaxInputs,
                 " inputs, not ", inputs.size());
  tensors_[0] = out;
  for (int i = 1; i < count_; ++i) {
    tensors_[i] = inputs[i - 1];
    data_[i] = address(tensor(i));
  }
  if (promotion >= Promotion::Copy || !set_up_flat(promotion)) set_up_strided(promotion);
  data_[0] = address(output());
}

/// The usual case, which needs no broadcasting, promotion or sorting: the inputs are contiguous
/// and alike, apart from numbers and 0-d tensors that leave the dtype as it is.
[[gnu::always_inline]] inline bool TensorIterator::set_up_flat(Promotion promotion) {
  const Tensor& first = input();
  if (!first.is_contiguous() || first.is_wrapped_number()) return false;
  const DType dtype = first.dtype();
  if (promotion == Promotion::Floating && !is_floating(dtype)) return false;
  strides_[0][1] = item_size(dtype);
  contiguous_ = true;
  for (int i = 2; i < count_; ++i) {
    const Tensor& other = tensor(i);
    const bool is_scalar_alike = other.dim() == 0 && first.dim() > 0 && other.dtype() == dtype &&
                                 other.device() == first.device();
    if (other.is_wrapped_number() || is_scalar_alike) {
      if (!can_cast(other.dtype(), dtype)) return false;
      strides_[0][i] = 0;
      contiguous_ = first.numel() == 1;
    } else {
      if (other.dtype() != dtype || other.device() != first.device() || !other.is_contiguous() ||
          !same_shape(other.shape(), first.shape()))
        return false;
      strides_[0][i] = item_size(dtype);
    }
  }
  const DType result = promotion == Promotion::Predicate ? DType::Bool : dtype;
  if (!tensors_[0]) {
    allocated_ = Tensor::empty(first.shape(), result, first.device());
    tensors_[0] = &allocated_;
  } else if (output().is_contiguous() && output().device() == first.device()) {
    check_output(first.shape(), result);
  } else {
    return false;
  }
  strides_[0][0] = item_size(output().dtype());
  shape_[0] = numel_ = first.numel();
  rank_ = 1;
  common_ = dtype;
  return true;
}

[[gnu::noinline]] void TensorIterator::set_up_strided(Promotion promotion) {
  const DType result = choose_dtypes(promotion);
  const Device device = choose_device();
  Dims shape = promotion >= Promotion::Copy ? output().shape() : IntSpan();
  for (int i = 1; i < count_; ++i) {
    if (shape.empty()) {
      shape = tensor(i).shape();
    } else if (!same_shape(shape, tensor(i).shape())) {
      shape = broadcast_shapes(shape, tensor(i).shape());
    }
  }
  numel_ = checked_numel(shape);
  const bool reduces = promotion == Promotion::Reduce;
  if (tensors_[0]) check_output(reduces ? output().shape() : IntSpan(shape), result);
  const Dims order = order_dimensions(shape, tensors_[0] && !reduces ? 0 : 1);
  if (!tensors_[0]) {
    allocated_ = Tensor::empty_strided(shape, dense_strides(shape, order), result, device);
    tensors_[0] = &allocated_;
  }
  merge_dimensions(shape, order);
}

/// Sets the common dtype, and returns the result's.
DType TensorIterator::choose_dtypes(Promotion promotion) {
  if (promotion >= Promotion::Copy) {
    PYINTERP_CHECK(tensors_[0], "a copy or a reduction needs an output");
    return common_ = dtype(0);
  }
  common_ = result_type({tensors_ + 1, tensors_ + count_});
  if (promotion == Promotion::Floating && !can_cast(DType::Float32, common_))
    common_ = DType::Float32;
  return promotion == Promotion::Predicate ? DType::Bool : common_;
}

Device TensorIterator::choose_device() const {
  std::optional<Device> device;
  for (int i = tensors_[0] ? 0 : 1; i < count_; ++i) {
    const Device here = tensor(i).device();
    if (i > 0 && here == Device::CPU && tensor(i).dim() == 0) continue;
    PYINTERP_CHECK(device.value_or(here) == here,
                   "expected all tensors to be on the same device, but found ", *device, " and ",
                   here);
    device = here;
  }
  return device.value_or(Device::CPU);
}

void TensorIterator::check_output(IntSpan shape, DType dtype) {
  const Tensor& out = output();
  PYINTERP_CHECK(same_shape(out.shape(), shape), "output with shape ", out.shape(),
                 " doesn't match the broadcast shape ", shape, "; a tensor is never resized");
  PYINTERP_CHECK(can_cast(dtype, out.dtype()), "result type ", dtype,
                 " can't be cast to the desired output type ", out.dtype());
  out.mutable_data();
  check_no_internal_overlap(out);
  for (int i = 1; i < count_; ++i) {
    if (check_no_partial_overlap(out, tensor(i)) || out.device() != Device::CPU) continue;
    if (!copies_) copies_ = std::make_unique<Tensor[]>(kMaxOperands);
    tensors_[i] = &(copies_[i] = tensor(i).deep_copy());
    data_[i] = address(tensor(i));
  }
}

Dims TensorIterator::order_dimensions(IntSpan shape, int first_operand) const {
  Dims strides[kMaxOperands];
  size_t known = 0;
  for (int i = first_operand; i < count_; ++i)
    strides[known++] = broadcast_strides(tensor(i), shape);
  return dimension_order(shape, {strides, known});
}

void TensorIterator::merge_dimensions(IntSpan shape, IntSpan order) {
  const auto step = [&](int operand, int64_t d) -> int64_t {
    const Tensor& t = tensor(operand);
    const int64_t own = d - (static_cast<int64_t>(shape.size()) - t.dim());
    return own < 0 || t.shape()[own] == 1 ? 0 : t.strides()[own] * item_size(t.dtype());
  };
  rank_ = 0;
  for (int64_t d : order) {
    if (shape[d] == 1 || numel() == 0) continue;
    bool continues = rank_ > 0;
    for (int i = 0; i < count_; ++i) {
      strides_[rank_][i] = step(i, d);
      continues = continues && strides_[rank_][i] == strides_[rank_ - 1][i] * shape_[rank_ - 1];
    }
    if (continues) {
      shape_[rank_ - 1] *= shape[d];
    } else {
      shape_[rank_++] = shape[d];
    }
  }
  if (rank_ == 0) {
    shape_[rank_++] = numel();
    for (int i = 0; i < count_; ++i) strides_[0][i] = item_size(dtype(i));
  }
  contiguous_ = rank_ == 1;
  for (int i = 0; i < count_; ++i) contiguous_ &= strides_[0][i] == item_size(dtype(i));
}

void TensorIterator::visit(void (*fn)(const Block&, void*), void* closure) const {
  if (numel() == 0 || device() == Device::Meta) return;
  const ReleaseGil unlocked(numel());
  if (rank_ == 1) {
    static constexpr int64_t kOneRow[kMaxOperands] = {};
    return fn({data_, strides_[0], kOneRow, shape_[0], 1}, closure);
  }
  char* data[kMaxOperands] = {};
  for (int i = 0; i < count_; ++i) data[i] = data_[i];
  Dims index(rank_);
  for (int d = 0; d < rank_;) {
    fn({data, strides_[0], strides_[1], shape_[0], shape_[1]}, closure);
    for (d = 2; d < rank_; ++d) {
      const int64_t steps = ++index[d] < shape_[d] ? 1 : 1 - std::exchange(index[d], 0);
      for (int i = 0; i < count_; ++i) data[i] += steps * strides_[d][i];
      if (index[d] != 0) break;
    }
  }
}

}  // namespace pyinterp
