// Putting complex numbers together and taking them apart.
#include "kernels/aten.h"
#include "kernels/copy.h"
#include "kernels/iterator/layout.h"
#include "kernels/ops/complex/complex.h"
#include "kernels/ops/reduce/reduction.h"
#include "kernels/ops/shape/geometry.h"

namespace pyinterp {
namespace {

/// The layout of a complex tensor's real parts, counted in floats.
Geometry in_floats(const Tensor& tensor) {
  PYINTERP_CHECK(is_complex(tensor.dtype()), "expected a complex tensor, got ", tensor.dtype());
  Geometry view(tensor);
  for (int64_t& stride : view.strides) stride = checked_mul(stride, 2);
  view.offset = checked_mul(view.offset, 2);
  return view;
}

/// Throws unless a complex64 number can be made of parts of this dtype.
void check_part(const Tensor& part) {
  PYINTERP_CHECK_AS(NotImplemented, part.dtype() == DType::Float32, "expected float32, got ",
                    part.dtype(), "; complex64 is the only complex dtype");
}

Tensor view_as_complex(const Tensor& self) {
  check_part(self);
  PYINTERP_CHECK(self.dim() > 0 && self.size(-1) == 2 && self.stride(-1) == 1,
                 "expected a last dimension of size 2 and stride 1, got shape ", self.shape(),
                 " with strides ", self.strides());
  Geometry view(self);
  view.erase(self.dim() - 1);
  for (size_t d = 0; d < view.shape.size(); ++d) {
    PYINTERP_CHECK(view.strides[d] % 2 == 0 || view.shape[d] == 1,
                   "every stride but the last must be even, got ", self.strides());
    view.strides[d] /= 2;
  }
  PYINTERP_CHECK(view.offset % 2 == 0, "the storage offset must be even, got ", view.offset);
  return self.as_strided(view.shape, view.strides, view.offset / 2, DType::Complex64);
}

Tensor real(const Tensor& self) {
  return is_complex(self.dtype()) ? aten::select(aten::view_as_real(self), -1, 0) : self;
}

Tensor imag(const Tensor& self) {
  PYINTERP_CHECK_AS(Argument, is_complex(self.dtype()), "expected a complex tensor, got ",
                    self.dtype());
  return aten::select(aten::view_as_real(self), -1, 1);
}

Tensor elementwise(const ElementwiseStub& stub, const Tensor& x) {
  const Value operands[] = {box(x)};
  return Elementwise{stub, 1}(nullptr, operands);
}

Tensor elementwise(const ElementwiseStub& stub, const Tensor& x, const Tensor& y) {
  const Value operands[] = {box(x), box(y)};
  return Elementwise{stub, 2}(nullptr, operands);
}

Tensor hand_over(const Tensor* out, const Tensor& result) {
  return out ? deliver(out, result, result.dtype()) : result;
}

Tensor complex(const Tensor* out, Args args) {
  for (const Value& part : args) check_part(part.to_tensor());
  return hand_over(out, from_parts(args[0].to_tensor(), args[1].to_tensor()));
}

Tensor polar(const Tensor* out, Args args) {
  for (const Value& part : args) check_part(part.to_tensor());
  const Tensor& radius = args[0].to_tensor();
  const Tensor& angle = args[1].to_tensor();
  return hand_over(out, from_parts(elementwise(mul_stub, radius, elementwise(cos_stub, angle)),
                                   elementwise(mul_stub, radius, elementwise(sin_stub, angle))));
}

Tensor angle(const Tensor* out, Args args) {
  const Tensor& self = args[0].to_tensor();
  const Elementwise atan2{atan2_stub, 2, Promotion::Floating};
  if (is_complex(self.dtype())) {
    const Value parts[] = {imag_part(self), real_part(self)};
    return atan2(out, parts);
  }
  // Adding zero turns -0 into 0, whose angle is 0 and not pi.
  const Value terms[] = {box(self), 0.0, 1};
  const Value parts[] = {0.0, Elementwise{add_stub, 2}(nullptr, terms)};
  return atan2(out, parts);
}

/// PyTorch's `_conj` is a view with a flag that later operators obey. Ours is a copy.
Tensor conjugate(const Tensor& self) {
  if (!is_complex(self.dtype())) return self;
  return from_parts(real_part(self), elementwise(neg_stub, imag_part(self)));
}

Tensor conjugate_copy(const Tensor& self) {
  return is_complex(self.dtype()) ? conjugate(self) : aten::clone(self);
}

Tensor conjugate_into(const Tensor* out, Args args) {
  return hand_over(out, conjugate(args[0].to_tensor()));
}

Tensor conj(const Tensor& self) { return is_complex(self.dtype()) ? aten::_conj(self) : self; }

Tensor itself(const Tensor& self) { return self; }

}  // namespace

Tensor real_part(const Tensor& tensor) {
  const Geometry view = in_floats(tensor);
  return tensor.as_strided(view.shape, view.strides, view.offset, DType::Float32);
}

Tensor imag_part(const Tensor& tensor) {
  const Geometry view = in_floats(tensor);
  return tensor.as_strided(view.shape, view.strides, view.offset + 1, DType::Float32);
}

Tensor both_parts(const Tensor& tensor) {
  Geometry view = in_floats(tensor);
  view.shape.push_back(2);
  view.strides.push_back(1);
  return tensor.as_strided(view.shape, view.strides, view.offset, DType::Float32);
}

Tensor from_parts(const Tensor& real, const Tensor& imag) {
  PYINTERP_CHECK(real.device() == imag.device(), "expected tensors on one device, got ",
                 real.device(), " and ", imag.device());
  const Dims shape = broadcast_shapes(real.shape(), imag.shape());
  const Dims strides =
      same_shape(shape, real.shape()) ? preserved_strides(real) : contiguous_strides(shape);
  Tensor result = Tensor::empty_strided(shape, strides, DType::Complex64, real.device());
  copy_into(real_part(result), real);
  copy_into(imag_part(result), imag);
  return result;
}

bool gives_complex(const Tensor* out, Args args) {
  return is_complex(summed_dtype(out, args[0].to_tensor(), args.back()));
}

Tensor apply_to_parts(Body body, const Tensor* out, Args args) {
  const Tensor self = cast(args[0].to_tensor(), DType::Complex64);
  std::vector<Value> real_args(args.begin(), args.end());
  real_args.back() = DType::Float32;
  const auto apply = [&](const Tensor& part) {
    real_args.front() = part;
    return body(nullptr, real_args);
  };
  const Tensor real = apply(real_part(self));
  return hand_over(out, from_parts(real, apply(imag_part(self))));
}

Tensor multiply_by_parts(Tensor (*multiply)(const Tensor&, const Tensor&), const Tensor& a,
                         const Tensor& b, OptionalTensor addend, Scalar beta, Scalar alpha) {
  const auto add = [](const Tensor& x, const Tensor& y, Scalar factor) {
    const Value terms[] = {box(x), box(y), factor};
    return Elementwise{add_stub, 2}(nullptr, terms);
  };
  const Tensor a_real = real_part(a), a_imag = imag_part(a);
  const Tensor b_real = real_part(b), b_imag = imag_part(b);
  Tensor result = from_parts(add(multiply(a_real, b_real), multiply(a_imag, b_imag), -1),
                             add(multiply(a_real, b_imag), multiply(a_imag, b_real), 1));
  if (alpha.to<double>() != 1) result = elementwise(mul_stub, result, Tensor::wrap_number(alpha));
  return addend && beta.to<double>() != 0 ? add(result, *addend, beta) : result;
}

PYINTERP_BUILTINS(m) {
  m.structured("view_as_real(Tensor(a) self) -> Tensor(a)", both_parts);
  m.structured("view_as_complex(Tensor(a) self) -> Tensor(a)", view_as_complex);
  m.composite("real(Tensor(a) self) -> Tensor(a)", real);
  m.composite("imag(Tensor(a) self) -> Tensor(a)", imag);

  m.composite("conj(Tensor(a) self) -> Tensor(a)", conj);
  m.any_device("_conj(Tensor(a) self) -> Tensor(a)", conjugate);
  m.any_device("_conj_physical(Tensor self) -> Tensor", conjugate_copy);
  m.composite("conj_physical(Tensor self) -> Tensor", conjugate);
  m.composite("resolve_conj(Tensor(a) self) -> Tensor(a)", itself);
  m.composite("resolve_neg(Tensor(a) self) -> Tensor(a)", itself);

  Variants v(m);
  v.define("conj_physical", {nullptr, "", "out", "Tensor self"}, conjugate_into);
  v.define("complex", {"", nullptr, "out", "Tensor real, Tensor imag"}, complex);
  v.define("polar", {"", nullptr, "out", "Tensor abs, Tensor angle"}, polar);
  v.define("angle", {"", nullptr, "out", "Tensor self"}, angle);
}

}  // namespace pyinterp
