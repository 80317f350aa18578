// Copies, casts, fills, and reading a tensor as a number.
#include "kernels/aten.h"
#include "kernels/copy.h"
#include "kernels/memory_format.h"
#include "kernels/ops/complex/complex.h"
#include "kernels/ops/pointwise/variants.h"

namespace pyinterp {
namespace {

using std::optional;

Tensor copy_(const Tensor& self, const Tensor& src, bool) {
  const bool drops_imag =
      is_complex(src.dtype()) && !is_complex(self.dtype()) && self.dtype() != DType::Bool;
  if (drops_imag) [[unlikely]] {
    copy_into(self, real_part(src));
  } else {
    copy_into(self, src);
  }
  return self;
}

Tensor copy(const Tensor& self, const Tensor& src, bool non_blocking) {
  return aten::copy_(aten::empty_like(self), src, non_blocking);
}

Tensor to_copy(const Tensor& self, optional<DType> dtype, optional<Layout> layout,
               optional<Device> device, optional<bool> pin_memory, bool non_blocking,
               optional<MemoryFormat> format) {
  return aten::copy_(aten::empty_like(self, dtype, layout, device, pin_memory, format), self,
                     non_blocking);
}

Tensor clone(const Tensor& self, optional<MemoryFormat> format) {
  return to_copy(self, {}, {}, {}, {}, false, format);
}

Tensor contiguous_in(const Tensor& self, MemoryFormat format) {
  if (is_contiguous(self, format)) return self;
  PYINTERP_CHECK(format != MemoryFormat::Preserve, "preserve_format is not supported");
  return aten::clone(self, format);
}

Tensor to(const Tensor& self, optional<DType> dtype, optional<Layout> layout,
          optional<Device> device, optional<bool> pin_memory, bool non_blocking, bool copy,
          optional<MemoryFormat> format) {
  const bool same_format = format.value_or(MemoryFormat::Preserve) == MemoryFormat::Preserve ||
                           suggested_format(self) == format;
  if (!copy && same_format && dtype.value_or(self.dtype()) == self.dtype() &&
      device.value_or(self.device()) == self.device())
    return self;
  return aten::_to_copy(self, dtype, layout, device, pin_memory, non_blocking, format);
}

Tensor to_device(const Tensor& self, Device device, DType dtype, bool non_blocking, bool copy,
                 optional<MemoryFormat> format) {
  return to(self, dtype, {}, device, {}, non_blocking, copy, format);
}

Tensor to_dtype(const Tensor& self, DType dtype, bool non_blocking, bool copy,
                optional<MemoryFormat> format) {
  return to(self, dtype, {}, {}, {}, non_blocking, copy, format);
}

Tensor to_other(const Tensor& self, const Tensor& other, bool non_blocking, bool copy,
                optional<MemoryFormat> format) {
  return to(self, other.dtype(), Layout::Strided, other.device(), {}, non_blocking, copy, format);
}

Tensor type_as(const Tensor& self, const Tensor& other) {
  return aten::to_dtype_layout(self, other.dtype(), Layout::Strided, other.device());
}

/// A complex number is a wrapped tensor, since a Scalar cannot hold one.
Value local_scalar(const Tensor& self) {
  PYINTERP_CHECK(!self.is_meta(), "cannot read a value from a meta tensor: it has no data");
  PYINTERP_CHECK(self.numel() > 0, "cannot read a value from an empty tensor");
  const bool complex = is_complex(self.dtype());
  if (self.numel() == 1 && self.device() == Device::CPU && !complex) return self.item();
  const Tensor first = Tensor::empty({}, self.dtype());
  copy_into(first, self.as_strided({}, {}, self.storage_offset()));
  if (complex) return Tensor::wrap_complex(*first.data<Complex64>());
  return first.item();
}

Value item(const Tensor& self) {
  PYINTERP_CHECK(self.numel() == 1, "a tensor with ", self.numel(),
                 " elements cannot be converted to a number");
  return aten::_local_scalar_dense.call<Value>(self);
}

bool is_nonzero(const Tensor& self) {
  PYINTERP_CHECK(self.numel() == 1, "the truth of a tensor with ", self.numel(),
                 " elements is ambiguous; use any() or all()");
  return aten::item.call<Scalar>(is_complex(self.dtype()) ? aten::ne(self, 0) : self).to<bool>();
}

Tensor fill_with_number(const Tensor& self, const Value& value) {
  if (value.is_tensor() && is_complex(self.dtype())) {
    const Complex64 number = *value.to_tensor().data<Complex64>();
    fill(real_part(self), double{number.real});
    fill(imag_part(self), double{number.imag});
  } else {
    fill(self, value.to_scalar());
  }
  return self;
}

Tensor fill_with_tensor(const Tensor& self, const Tensor& value) {
  PYINTERP_CHECK(value.dim() == 0, "expected a 0-d value, but got shape ", value.shape());
  if (value.is_meta()) return copy_(self, value, false);
  // The value may be an element of self, so it is read first.
  const Tensor converted = Tensor::empty({}, self.dtype());
  copy_into(converted, value);
  return fill_with_number(self, local_scalar(converted));
}

Tensor filled(const Tensor& self, const Value& value) {
  const Op& fill = value.is_tensor() ? aten::fill_ : aten::fill_scalar_;
  return fill(aten::empty_like(self), value);
}

DType result_type_of(const Value& a, const Value& b) {
  const Tensor first = as_operand(a), second = as_operand(b);
  const Tensor* operands[] = {&first, &second};
  return result_type(operands);
}

}  // namespace

#define TO_FLAGS \
  "bool non_blocking=False, bool copy=False, MemoryFormat? memory_format=None) -> Tensor(a)"
#define TO_OPTIONS \
  "*, ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None, "

PYINTERP_BUILTINS(m) {
  m.any_device("copy_(Tensor(a!) self, Tensor src, bool non_blocking=False) -> Tensor(a!)", copy_);
  m.any_device("copy(Tensor self, Tensor src, bool non_blocking=False) -> Tensor", copy);
  m.any_device("_to_copy(Tensor self, " TO_OPTIONS
               "bool non_blocking=False, MemoryFormat? memory_format=None) -> Tensor",
               to_copy);
  m.any_device("clone(Tensor self, *, MemoryFormat? memory_format=None) -> Tensor", clone);
  m.composite("contiguous(Tensor(a) self, *, MemoryFormat memory_format=0) -> Tensor(a)",
              contiguous_in);
  m.composite("to.device(Tensor(a) self, Device device, ScalarType dtype, " TO_FLAGS, to_device);
  m.composite("to.dtype(Tensor(a) self, ScalarType dtype, " TO_FLAGS, to_dtype);
  m.composite("to.other(Tensor(a) self, Tensor other, " TO_FLAGS, to_other);
  m.composite("to.dtype_layout(Tensor(a) self, " TO_OPTIONS TO_FLAGS, to);
  m.composite("type_as(Tensor self, Tensor other) -> Tensor", type_as);

  m.structured("_local_scalar_dense(Tensor self) -> Scalar", local_scalar);
  m.composite("item(Tensor self) -> Scalar", item);
  m.composite("is_nonzero(Tensor self) -> bool", is_nonzero);

  m.structured("fill_.Scalar(Tensor(a!) self, Scalar value) -> Tensor(a!)", fill_with_number);
  m.structured("fill_.Tensor(Tensor(a!) self, Tensor value) -> Tensor(a!)", fill_with_tensor);
  m.structured("zero_(Tensor(a!) self) -> Tensor(a!)",
               [](const Tensor& self) { return fill_with_number(self, 0); });
  m.any_device("fill.Scalar(Tensor self, Scalar value) -> Tensor", filled);
  m.any_device("fill.Tensor(Tensor self, Tensor value) -> Tensor", filled);

  for (const char* schema :
       {"result_type.Tensor(Tensor tensor, Tensor other) -> ScalarType",
        "result_type.Scalar(Tensor tensor, Scalar other) -> ScalarType",
        "result_type.Scalar_Tensor(Scalar scalar, Tensor tensor) -> ScalarType",
        "result_type.Scalar_Scalar(Scalar scalar1, Scalar scalar2) -> ScalarType"})
    m.composite(schema, result_type_of);
  m.composite("can_cast(ScalarType from_, ScalarType to) -> bool", can_cast);
  m.composite("promote_types(ScalarType type1, ScalarType type2) -> ScalarType", promote_types);
}

}  // namespace pyinterp
