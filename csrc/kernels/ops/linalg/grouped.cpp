// Grouped matrix products, by which a mixture of experts gives each token to its own experts.
//
// Each group is a call of `mm`, so overrides of `mm` apply to the experts, and a frozen expert is
// packed once.
#include "kernels/aten.h"
#include "kernels/builtin.h"
#include "kernels/copy.h"

namespace pyinterp {
namespace {

/// Where each group ends. It is checked against the size of the dimension that the groups divide.
Dims group_ends(const Tensor& offsets, int64_t size) {
  const Tensor copy = Tensor::empty(offsets.shape(), DType::Int64);
  copy_into(copy, offsets);
  const Dims ends(IntSpan(copy.data<int64_t>(), copy.numel()));
  int64_t start = 0;
  for (const int64_t end : ends) {
    PYINTERP_CHECK(end >= start && end <= size, "offs must rise from 0 to at most ", size, ", but ",
                   end, " follows ", start);
    start = end;
  }
  return ends;
}

void check_operands(const Tensor& a, const Tensor& b, OptionalTensor offsets) {
  PYINTERP_CHECK((a.dim() == 2 || a.dim() == 3) && (b.dim() == 2 || b.dim() == 3),
                 "expected 2-D or 3-D operands, got ", a.shape(), " and ", b.shape());
  PYINTERP_CHECK(a.size(-1) == b.size(-2), "cannot multiply ", a.shape(), " by ", b.shape(), ": ",
                 a.size(-1), " != ", b.size(-2));
  PYINTERP_CHECK(is_floating(a.dtype()) && a.dtype() == b.dtype(),
                 "expected operands of one floating-point dtype, got ", a.dtype(), " and ",
                 b.dtype());
  const bool divided = a.dim() == 2 || b.dim() == 2;
  PYINTERP_CHECK(static_cast<bool>(offsets) == divided,
                 "offs is needed if an operand is 2-D, and only then");
  if (!offsets) return;
  PYINTERP_CHECK(offsets->dim() == 1 && is_integer(offsets->dtype()),
                 "expected offs to be 1-D integers, got ", offsets->dtype(), " of shape ",
                 offsets->shape());
  for (const Tensor* operand : {&a, &b}) {
    PYINTERP_CHECK(operand->dim() == 2 || operand->size(0) == offsets->numel(), "offs has ",
                   offsets->numel(), " groups, and an operand has ", operand->size(0));
  }
}

/// A 3-D operand has a matrix for each group. The offsets divide the rows of a 2-D `a`, the columns
/// of a 2-D `b`, or the dimension between them if both are 2-D. What no group covers is zero.
Tensor grouped_product(const Tensor& a, const Tensor& b, OptionalTensor offsets) {
  check_operands(a, b, offsets);
  if (!offsets) return aten::bmm(a, b);
  const bool by_rows = b.dim() == 3, by_columns = a.dim() == 3;
  Dims shape{a.size(-2), b.size(-1)};
  if (!by_rows && !by_columns) shape.insert_at(0, offsets->numel());
  const Tensor result = aten::new_zeros(a, shape);
  if (result.is_meta()) return result;
  const Dims ends = group_ends(*offsets, by_rows ? a.size(0) : by_columns ? b.size(1) : a.size(1));
  for (int64_t group = 0; group < std::ssize(ends); ++group) {
    const int64_t start = group == 0 ? 0 : ends[group - 1];
    if (start == ends[group]) continue;
    const auto part = [&](const Tensor& tensor, int64_t dim) {
      return tensor.dim() == 3 ? aten::select(tensor, 0, group)
                               : aten::slice(tensor, dim, start, ends[group]);
    };
    const Tensor left = part(a, by_rows ? 0 : 1);
    const Tensor product = aten::mm(left, part(b, by_columns ? 1 : 0));
    aten::copy_(part(result, by_rows ? 0 : 1), product);
  }
  return result;
}

Tensor grouped_mm(const Tensor& a, const Tensor& b, OptionalTensor offsets, OptionalTensor bias,
                  std::optional<DType> out_dtype) {
  PYINTERP_CHECK(!bias, "a bias is not supported, as in PyTorch; add it afterwards");
  PYINTERP_CHECK(out_dtype.value_or(a.dtype()) == a.dtype(),
                 "out_dtype must be that of the operands, ", a.dtype(), ", not ", *out_dtype);
  return grouped_product(a, b, offsets);
}

Tensor experts_product(const Tensor& input, const Tensor& weight, const Tensor& offsets) {
  PYINTERP_CHECK(input.dim() == 2 && weight.dim() == 3,
                 "expected a 2-D input and a 3-D weight, got ", input.shape(), " and ",
                 weight.shape());
  return grouped_product(input, weight, offsets);
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.any_device(
      "_grouped_mm(Tensor self, Tensor mat2, Tensor? offs=None, Tensor? bias=None, "
      "ScalarType? out_dtype=None) -> Tensor",
      grouped_mm);
  // The transformers library exports this where PyTorch's operator cannot be traced, as in float32.
  m.any_device(
      "transformers::grouped_mm_fallback(Tensor input, Tensor weight, Tensor offs) -> Tensor",
      experts_product);
}

}  // namespace pyinterp
