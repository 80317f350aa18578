// Reading and restating a tensor's layout, and the assertions that exported graphs make.
#include "kernels/aten.h"
#include "kernels/builtin.h"
#include "kernels/memory_format.h"

namespace pyinterp {
namespace {

using Bound = std::optional<int64_t>;

Tensor as_strided(const Tensor& self, IntSpan size, IntSpan stride, Bound offset) {
  return self.as_strided(size, stride, offset.value_or(self.storage_offset()));
}

Tensor alias(const Tensor& self) {
  return self.as_strided(self.shape(), self.strides(), self.storage_offset());
}

Tensor itself(const Tensor& self) { return self; }

Tensor lift_fresh_copy(const Tensor& self) { return aten::clone(self, MemoryFormat::Contiguous); }

void assert_metadata(const Tensor& a, std::optional<IntSpan> size, std::optional<IntSpan> stride,
                     std::optional<DType> dtype, std::optional<Device> device,
                     std::optional<Layout>) {
  PYINTERP_CHECK(!size || same_shape(*size, a.shape()), "expected shape ", *size, ", got ",
                 a.shape());
  PYINTERP_CHECK(!stride || same_shape(*stride, a.strides()), "expected strides ", *stride,
                 ", got ", a.strides());
  PYINTERP_CHECK(!dtype || dtype == a.dtype(), "expected dtype ", *dtype, ", got ", a.dtype());
  PYINTERP_CHECK(!device || device == a.device(), "expected device ", *device, ", got ",
                 a.device());
}

void assert_scalar(Scalar condition, std::string_view message) {
  PYINTERP_CHECK(condition.to<bool>(), message.empty() ? "assertion failed" : message);
}

void assert_tensor(const Tensor& condition, std::string_view message) {
  PYINTERP_CHECK(condition.numel() == 1, "a tensor of shape ", condition.shape(),
                 " is neither true nor false");
  if (!condition.is_meta()) assert_scalar(condition.item(), message);
}

void constrain_range(Scalar size, Bound min, Bound max) {
  size.check_fits(DType::Int64);
  const auto value = size.to<int64_t>();
  PYINTERP_CHECK(!min || value >= *min, "expected a value of at least ", *min, ", got ", value);
  PYINTERP_CHECK(!max || value <= *max, "expected a value of at most ", *max, ", got ", value);
}

void constrain_size(Scalar size, Bound min, Bound max) {
  PYINTERP_CHECK(!max || *max > 2, "the largest size must be greater than 2, got ", *max);
  constrain_range(size, min.value_or(0), max);
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.structured(
      "as_strided(Tensor(a) self, SymInt[] size, SymInt[] stride, SymInt? storage_offset=None) -> "
      "Tensor(a)",
      as_strided);
  m.any_device("alias(Tensor(a) self) -> Tensor(a)", alias);
  m.any_device("detach(Tensor(a) self) -> Tensor(a)", alias);
  m.any_device("detach_(Tensor(a!) self) -> Tensor(a!)", itself);
  m.any_device("lift_fresh(Tensor(a) self) -> Tensor(a)", itself);
  m.any_device("lift_fresh_copy(Tensor self) -> Tensor", lift_fresh_copy);

  m.composite("sym_size.int(Tensor self, int dim) -> SymInt",
              [](const Tensor& self, int64_t dim) { return self.size(dim); });
  m.composite("sym_stride.int(Tensor self, int dim) -> SymInt",
              [](const Tensor& self, int64_t dim) { return self.stride(dim); });
  m.composite("sym_numel(Tensor self) -> SymInt", [](const Tensor& self) { return self.numel(); });
  m.composite("sym_storage_offset(Tensor self) -> SymInt",
              [](const Tensor& self) { return self.storage_offset(); });
  m.composite("sym_is_contiguous(Tensor self, MemoryFormat memory_format=0) -> SymBool",
              is_contiguous);

  m.any_device(
      "_assert_tensor_metadata(Tensor a, SymInt[]? size=None, SymInt[]? stride=None, "
      "ScalarType? dtype=None, *, Device? device=None, Layout? layout=None) -> ()",
      assert_metadata);
  m.any_device("_assert_scalar(Scalar self, str assert_msg) -> ()", assert_scalar);
  m.kernel("_assert_async(Tensor self) -> ()", [](const Tensor& self) { assert_tensor(self, ""); });
  m.kernel("_assert_async.msg(Tensor self, str assert_msg) -> ()", assert_tensor);
  m.any_device("sym_constrain_range(Scalar size, *, int? min=None, int? max=None) -> ()",
               constrain_range);
  m.any_device("sym_constrain_range_for_size(Scalar size, *, int? min=None, int? max=None) -> ()",
               constrain_size);
}

}  // namespace pyinterp
