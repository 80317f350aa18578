// Operators that pick one of their operands: where, masked_fill, clamp, maximum and minimum.
#include "kernels/aten.h"
#include "kernels/copy.h"
#include "kernels/ops/pointwise/variants.h"

namespace pyinterp {
namespace {

using enum Promotion;

void check_where(const TensorIterator& iter) {
  PYINTERP_CHECK(iter.dtype(1) == DType::Bool, "expected a bool condition, but got ",
                 iter.dtype(1));
  PYINTERP_CHECK(iter.dtype() == iter.common_dtype(), "expected out to be ", iter.common_dtype(),
                 ", but it is ", iter.dtype());
}

/// The condition takes part in type promotion, where a bool changes nothing.
const Elementwise where{where_stub, 3, Common, Accepts::Any, check_where};

Tensor where_with_numbers(const Tensor& condition, const Value& a, const Value& b) {
  Tensor choices[] = {as_operand(a), as_operand(b)};
  const Tensor* operands[] = {&choices[0], &choices[1]};
  const DType dtype = result_type(operands);
  const Device device = (a.is_tensor()   ? choices[0]
                         : b.is_tensor() ? choices[1]
                                         : condition)
                            .device();
  if (!b.is_tensor()) choices[1] = aten::scalar_tensor(b, dtype, Layout::Strided, device);
  if (!a.is_tensor()) choices[0] = aten::scalar_tensor(a, dtype, Layout::Strided, device);
  return aten::where(condition, choices[0], choices[1]);
}

std::vector<Tensor> where_true(const Tensor& condition) {
  return aten::nonzero_numpy.call<std::vector<Tensor>>(condition);
}

Tensor masked_fill(const Tensor* out, Args args) {
  const Tensor &self = args[0].to_tensor(), &mask = args[1].to_tensor();
  PYINTERP_CHECK(mask.dtype() == DType::Bool, "expected a bool mask, but got ", mask.dtype());
  Tensor value;
  if (args[2].is_tensor()) {
    value = args[2].to_tensor();
    PYINTERP_CHECK(value.dim() == 0, "expected a 0-d value, but got shape ", value.shape());
    if (value.device() == Device::CPU && !is_complex(value.dtype()))
      value.item().check_fits(self.dtype());
    value = cast(value, self.dtype());
  } else {
    value = Tensor::empty({}, self.dtype());
    fill(value, args[2].to_scalar());
  }
  const Tensor result = out ? *out
                            : Tensor::empty(broadcast_shapes(self.shape(), mask.shape()),
                                            self.dtype(), self.device());
  const Value operands[] = {box(mask), box(value), box(self)};
  return where(&result, operands);
}

void check_bounds(const TensorIterator& iter) {
  const DType dtype = iter.common_dtype();
  for (int i = 2; i < iter.ntensors(); ++i) {
    if (iter.tensor(i).is_wrapped_number()) iter.tensor(i).item().check_fits(dtype);
  }
}

const Elementwise clamp_min{maximum_stub, 2, Common, Accepts::Any, check_bounds};
const Elementwise clamp_max{minimum_stub, 2, Common, Accepts::Any, check_bounds};

Tensor clamp(const Tensor* out, Args args) {
  const bool has_min = !args[1].is_none(), has_max = !args[2].is_none();
  PYINTERP_CHECK(has_min || has_max, "at least one of 'min' and 'max' must not be None");
  if (has_min && has_max)
    return Elementwise{clamp_stub, 3, Common, Accepts::Numbers, check_bounds}(out, args);
  const Value operands[] = {args[0].borrowed(), args[has_min ? 1 : 2].borrowed()};
  return (has_min ? clamp_min : clamp_max)(out, operands);
}

Tensor hardtanh(const Tensor* out, Args args) {
  const DType dtype = args[0].to_tensor().dtype();
  PYINTERP_CHECK(dtype != DType::Bool, "bool inputs are not supported");
  if (is_floating(dtype)) return clamp(out, args);
  // Unlike clamp, it keeps an integer dtype whatever the bounds are.
  Value operands[] = {args[0].borrowed(), {}, {}};
  for (size_t i = 1; i < 3; ++i) {
    args[i].to_scalar().check_fits(DType::Int64);
    operands[i] = args[i].to_scalar().to<int64_t>();
    PYINTERP_CHECK(dtype != DType::UInt8 || operands[i].to_int() >= 0,
                   "the limits must not be negative for uint8");
  }
  return clamp(out, operands);
}

}  // namespace

PYINTERP_BUILTINS(m) {
  const Forms f;
  Variants v(m);

  v.define("where", {"self", nullptr, "self_out", "Tensor condition, Tensor self, Tensor other"},
           where);
  for (const char* schema :
       {"where.ScalarOther(Tensor condition, Tensor self, Scalar other) -> Tensor",
        "where.ScalarSelf(Tensor condition, Scalar self, Tensor other) -> Tensor",
        "where.Scalar(Tensor condition, Scalar self, Scalar other) -> Tensor"})
    m.composite(schema, where_with_numbers);
  m.composite("where(Tensor condition) -> Tensor[]", where_true);
  v.define("masked_fill", f.scalar.taking("Tensor self, Tensor mask, Scalar value"), masked_fill);
  v.define("masked_fill", f.tensor_out.taking("Tensor self, Tensor mask, Tensor value"),
           masked_fill);

  for (const Form& form :
       {f.unary.with("Scalar? min=None, Scalar? max=None"),
        f.tensor_out.taking("Tensor self, Tensor? min=None, Tensor? max=None")}) {
    v.define("clamp", form, clamp);
    v.alias("clip", "clamp", form);
  }
  v.define("clamp_min", f.unary.with("Scalar min"), clamp_min);
  v.define("clamp_min", f.tensor_out.taking("Tensor self, Tensor min"), clamp_min);
  v.define("clamp_max", f.unary.with("Scalar max"), clamp_max);
  v.define("clamp_max", f.tensor_out.taking("Tensor self, Tensor max"), clamp_max);
  v.define("hardtanh", f.unary.with("Scalar min_val=-1, Scalar max_val=1"), hardtanh);

  const Form binary = f.binary.no_in_place();
  v.define("maximum", binary, {maximum_stub, 2});
  v.define("minimum", binary, {minimum_stub, 2});
  v.define("fmax", binary, {fmax_stub, 2});
  v.define("fmin", binary, {fmin_stub, 2});
}

}  // namespace pyinterp
