#include "pyinterp/tensor.h"

#include <cstring>

#include "core/small_blocks.h"

namespace pyinterp {
namespace {

using detail::TensorImpl;
static_assert(sizeof(TensorImpl) <= kSmallBlock);

bool is_row_major(IntSpan shape, IntSpan strides) {
  int64_t expected = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    if (shape[i] != 1 && strides[i] != expected) return false;
    expected *= shape[i];
  }
  return true;
}

// The bytes from the start of the storage to the end of the last element.
int64_t extent(IntSpan shape, IntSpan strides, int64_t offset, DType dtype, bool empty) {
  PYINTERP_CHECK(shape.size() == strides.size(), "shape ", shape, " and strides ", strides,
                 " differ in length");
  PYINTERP_CHECK(offset >= 0, "the storage offset ", offset, " is negative");
  int64_t end = offset;
  bool overflow = __builtin_add_overflow(end, 1, &end);
  for (size_t i = 0; i < shape.size(); ++i) {
    PYINTERP_CHECK(strides[i] >= 0, "strides ", strides, " must not be negative");
    int64_t step = 0;
    if (!empty) overflow |= __builtin_mul_overflow(shape[i] - 1, strides[i], &step);
    overflow |= __builtin_add_overflow(end, step, &end);
  }
  overflow |= __builtin_mul_overflow(end, item_size(dtype), &end);
  PYINTERP_CHECK(!overflow, "shape ", shape, " with strides ", strides,
                 " is too large: its size in bytes overflows");
  return empty ? 0 : end;
}

// Everything but the reference that keeps the storage alive.
TensorImpl* describe(Storage& storage, DType dtype, IntSpan shape, IntSpan strides,
                     int64_t offset) {
  const int64_t numel = checked_numel(shape);
  const int64_t needed = extent(shape, strides, offset, dtype, numel == 0);
  PYINTERP_CHECK(needed <= storage.nbytes(), "shape ", shape, " with strides ", strides,
                 " at offset ", offset, " needs ", needed, " bytes; its storage has ",
                 storage.nbytes());
  auto* impl = new (allocate_small()) TensorImpl;
  auto* start = static_cast<char*>(storage.address());
  impl->numel = numel;
  impl->data = start && impl->numel ? start + offset * item_size(dtype) : start;
  impl->dtype = dtype;
  impl->device = storage.device();
  impl->contiguous = impl->numel == 0 || is_row_major(shape, strides);
  impl->shape.assign(shape);
  impl->strides.assign(strides);
  impl->offset = offset;
  impl->storage = &storage;
  return impl;
}

char* gather(char* to, const char* from, IntSpan shape, IntSpan strides, int64_t item) {
  if (is_row_major(shape, strides)) {
    const int64_t nbytes = checked_numel(shape) * item;
    return static_cast<char*>(std::memcpy(to, from, nbytes)) + nbytes;
  }
  for (int64_t i = 0; i < shape[0]; ++i) {
    to = gather(to, from + i * strides[0] * item, shape.subspan(1), strides.subspan(1), item);
  }
  return to;
}

}  // namespace

void TensorImpl::destroy(TensorImpl* impl) {
  const auto storage = Ref<Storage>::adopt(impl->root ? nullptr : impl->storage);
  impl->~TensorImpl();
  free_small(impl);
}

// Every operator's result starts here, so it skips the checks that row-major strides pass anyway.
Tensor Tensor::empty(IntSpan shape, DType dtype, Device device) {
  const int64_t numel = checked_numel(shape);
  int64_t nbytes;
  PYINTERP_CHECK(!__builtin_mul_overflow(numel, item_size(dtype), &nbytes), "shape ", shape,
                 " is too large: its size in bytes overflows");
  Ref<Storage> storage = Storage::allocate(nbytes, device);
  auto* impl = new (allocate_small()) TensorImpl;
  impl->data = static_cast<char*>(storage->address());
  impl->numel = numel;
  impl->dtype = dtype;
  impl->device = device;
  impl->contiguous = true;
  impl->shape.assign(shape);
  impl->strides.assign(shape);
  int64_t stride = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    impl->strides[i] = stride;
    stride *= shape[i] ? shape[i] : 1;
  }
  impl->offset = 0;
  impl->storage = storage.release();
  return Tensor(Ref<TensorImpl>::adopt(impl));
}

Tensor Tensor::empty_strided(IntSpan shape, IntSpan strides, DType dtype, Device device) {
  const int64_t nbytes = extent(shape, strides, 0, dtype, checked_numel(shape) == 0);
  return from_storage(Storage::allocate(nbytes, device), dtype, shape, strides);
}

Tensor Tensor::from_storage(Ref<Storage> storage, DType dtype, IntSpan shape, IntSpan strides,
                            int64_t offset) {
  Tensor tensor(Ref<TensorImpl>::adopt(describe(*storage, dtype, shape, strides, offset)));
  storage.release();
  return tensor;
}

Tensor Tensor::wrap_number(Scalar number) {
  Tensor tensor = empty({}, number.dtype());
  visit_dtype(number.dtype(), [&]<class T>() { *tensor.mutable_data<T>() = number.to<T>(); });
  tensor.impl_->wrapped_number = true;
  return tensor;
}

Tensor Tensor::wrap_complex(Complex64 number) {
  Tensor tensor = empty({}, DType::Complex64);
  *tensor.mutable_data<Complex64>() = number;
  tensor.impl_->wrapped_number = true;
  return tensor;
}

Scalar Tensor::item() const {
  PYINTERP_CHECK(numel() == 1, "a tensor with ", numel(), " elements is not a single number");
  PYINTERP_CHECK(device() == Device::CPU, "cannot read a value on the device ", device());
  return visit_dtype(dtype(), [&]<class T>() -> Scalar {
    if constexpr (std::same_as<T, bool>) {
      return *data<uint8_t>() != 0;
    } else if constexpr (std::integral<T>) {
      return *data<T>();
    } else {
      return static_cast<double>(*data<T>());
    }
  });
}

Tensor Tensor::as_strided(IntSpan shape, IntSpan strides, int64_t offset) const {
  return as_strided(shape, strides, offset, dtype());
}

Tensor Tensor::as_strided(IntSpan shape, IntSpan strides, int64_t offset, DType dtype) const {
  // Item sizes are powers of two. A mask is cheaper than a division.
  const auto address = reinterpret_cast<uintptr_t>(storage().address());
  PYINTERP_CHECK((address & (item_size(dtype) - 1)) == 0, "the storage is not aligned for ", dtype);
  TensorImpl* view = describe(storage(), dtype, shape, strides, offset);
  view->root = impl_->root ? impl_->root : impl_;
  return Tensor(Ref<TensorImpl>::adopt(view));
}

Tensor Tensor::alias() const {
  Tensor other =
      from_storage(Ref<Storage>::share(&storage()), dtype(), shape(), strides(), storage_offset());
  other.impl_->wrapped_number = is_wrapped_number();
  return other;
}

Tensor Tensor::deep_copy() const {
  PYINTERP_CHECK(device() == Device::CPU, "cannot copy a tensor on the device ", device());
  Tensor copy = empty(shape(), dtype());
  if (numel()) gather(copy.impl_->data, data<char>(), shape(), strides(), item_size(dtype()));
  return copy;
}

Tensor Tensor::freeze() const {
  if (storage().try_freeze()) return *this;
  Tensor copy = deep_copy();
  copy.storage().freeze_unread();
  return copy;
}

Tensor Tensor::with_subclass(std::unique_ptr<Subclass> subclass) const {
  Tensor view = as_strided(shape(), strides(), storage_offset());
  view.impl_->subclass = std::move(subclass);
  return view;
}

}  // namespace pyinterp
