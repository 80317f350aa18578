#include "pyinterp/factories.h"

#include "kernels/copy.h"

namespace pyinterp {

Tensor full(const Dims& shape, Scalar value, DType dtype) {
  const Tensor result = Tensor::empty(shape, dtype);
  fill(result, value);
  return result;
}

Tensor from_blob(void* data, const Dims& shape, DType dtype, std::function<void()> release) {
  using Release = std::function<void()>;
  const Tensor layout = Tensor::empty(shape, dtype, Device::Meta);
  const auto deleter = [](void* context) {
    const std::unique_ptr<Release> function(static_cast<Release*>(context));
    if (*function) (*function)();
  };
  Ref<Storage> storage = Storage::borrow(data, layout.storage().nbytes(), Device::CPU, deleter,
                                         new Release(std::move(release)));
  return Tensor::from_storage(std::move(storage), dtype, shape, layout.strides());
}

}  // namespace pyinterp
