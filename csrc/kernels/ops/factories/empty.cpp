// Uninitialised tensors. Every other factory gets its memory from these, through the dispatcher.
#include "kernels/aten.h"
#include "kernels/builtin.h"
#include "kernels/iterator/layout.h"
#include "kernels/memory_format.h"
#include "kernels/ops/factories/factory.h"
#include "kernels/ops/shape/geometry.h"

namespace pyinterp {
namespace {

void check_not_pinned(std::optional<bool> pin_memory) {
  PYINTERP_CHECK(!pin_memory.value_or(false), "pin_memory=True is not supported");
}

// Each backend key has its own kernel: a redispatch decides the device, not the argument.
template <Device on>
Tensor empty(IntSpan size, std::optional<DType> dtype, std::optional<Layout>, std::optional<Device>,
             std::optional<bool> pin_memory, std::optional<MemoryFormat> memory_format) {
  check_not_pinned(pin_memory);
  const DType type = dtype.value_or(DType::Float32);
  if (memory_format.value_or(MemoryFormat::Contiguous) == MemoryFormat::Contiguous) {
    return Tensor::empty(size, type, on);
  }
  checked_numel(size);
  return Tensor::empty_strided(size, format_strides(size, *memory_format), type, on);
}

template <Device on>
Tensor empty_strided(IntSpan size, IntSpan stride, std::optional<DType> dtype,
                     std::optional<Layout>, std::optional<Device>, std::optional<bool> pin_memory) {
  check_not_pinned(pin_memory);
  return Tensor::empty_strided(size, stride, dtype.value_or(DType::Float32), on);
}

Tensor empty_permuted(IntSpan size, IntSpan order, OPTIONS_PARAMS) {
  const int64_t rank = std::ssize(size);
  checked_numel(size);
  PYINTERP_CHECK(std::ssize(order) == rank, "physical_layout ", order,
                 " must name each dimension of shape ", size);
  Dims physical;
  for (int64_t dim : order) {
    PYINTERP_CHECK(dim >= 0 && dim < rank, "physical_layout ", order, " is out of range for shape ",
                   size);
    physical.push_back(size[dim]);
  }
  dim_bits(order, rank);
  const Tensor base = aten::empty(physical, OPTIONS);
  Dims strides(rank);
  for (int64_t d = 0; d < rank; ++d) strides[order[d]] = base.stride(d);
  return aten::as_strided(base, size, strides);
}

Tensor empty_like(const Tensor& self, OPTIONS_PARAMS, std::optional<MemoryFormat> memory_format) {
  dtype = dtype.value_or(self.dtype());
  device = device.value_or(self.device());
  if (memory_format.value_or(MemoryFormat::Preserve) == MemoryFormat::Preserve) {
    return aten::empty_strided(self.shape(), preserved_strides(self), OPTIONS);
  }
  return aten::empty(self.shape(), OPTIONS, memory_format);
}

Tensor new_empty(const Tensor& self, IntSpan size, OPTIONS_PARAMS) {
  return aten::empty(size, dtype.value_or(self.dtype()), layout, device.value_or(self.device()),
                     pin_memory);
}

Tensor new_empty_strided(const Tensor& self, IntSpan size, IntSpan stride, OPTIONS_PARAMS) {
  return aten::empty_strided(size, stride, dtype.value_or(self.dtype()), layout,
                             device.value_or(self.device()), pin_memory);
}

template <Device on>
void allocate_on(Builtins& m) {
  m.impl("aten::empty.memory_format", backend_key(on), make_kernel(empty<on>));
  m.impl("aten::empty_strided", backend_key(on), make_kernel(empty_strided<on>));
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.add("empty.memory_format(SymInt[] size, *, " LIKE_SCHEMA, {DispatchKey::CPU},
        make_kernel(empty<Device::CPU>));
  m.add("empty_strided(SymInt[] size, SymInt[] stride, *, " OPTIONS_SCHEMA ") -> Tensor",
        {DispatchKey::CPU}, make_kernel(empty_strided<Device::CPU>));
  allocate_on<Device::Meta>(m);
  allocate_on<Device::PrivateUse1>(m);
  m.any_device("empty_permuted(SymInt[] size, int[] physical_layout, *, " OPTIONS_SCHEMA
               ") -> Tensor",
               empty_permuted);
  m.any_device("empty_like(Tensor self, *, " LIKE_SCHEMA, empty_like);
  m.any_device("new_empty(Tensor self, SymInt[] size, *, " OPTIONS_SCHEMA ") -> Tensor", new_empty);
  m.any_device("new_empty_strided(Tensor self, SymInt[] size, SymInt[] stride, *, " OPTIONS_SCHEMA
               ") -> Tensor",
               new_empty_strided);
}

}  // namespace pyinterp
