// Evenly spaced values.
#include <cmath>

#include "kernels/aten.h"
#include "kernels/builtin.h"
#include "kernels/ops/factories/factory.h"

namespace pyinterp {
namespace {

int64_t range_length(Scalar start, Scalar end, Scalar step, DType dtype) {
  PYINTERP_CHECK_AS(NotImplemented, dtype != DType::Bool, "cannot make a range of dtype bool");
  const double from = start.to<double>(), to = end.to<double>(), by = step.to<double>();
  PYINTERP_CHECK(by > 0 || by < 0, "step must be nonzero, got ", step);
  PYINTERP_CHECK(std::isfinite(from) && std::isfinite(to), "cannot make a range from ", start,
                 " to ", end);
  PYINTERP_CHECK(by > 0 ? to >= from : to <= from, "a step of ", step, " does not lead from ",
                 start, " to ", end);
  if (is_integer(dtype)) {
    for (Scalar bound : {start, end, step}) {
      if (bound.is_floating()) bound.check_fits(DType::Int64);
    }
  }
  double length = std::ceil((to - from) / by);
  if (dtype == DType::Int64) {
    // A double cannot tell large integers apart, so ATen truncates all three for this dtype.
    const auto stride = step.to<int64_t>();
    PYINTERP_CHECK(stride != 0, "step must be nonzero as an int64, got ", step);
    const __int128_t span = __int128_t{end.to<int64_t>()} - start.to<int64_t>();
    const __int128_t rounding = stride - (stride > 0 ? 1 : -1);
    length = static_cast<double>(stride == 1 ? span : (span + rounding) / stride);
  }
  PYINTERP_CHECK(length >= 0 && length < 0x1p63, "a range from ", start, " to ", end, " by ", step,
                 " has too many elements");
  return static_cast<int64_t>(length);
}

Tensor fill_range(const Tensor& out, Scalar start, Scalar step) {
  const double from = start.to<double>(), by = step.to<double>();
  return generate(out, [=]<class T>(int64_t i) {
    if constexpr (std::is_integral_v<T>) {
      // Unsigned, so that it wraps.
      return static_cast<uint64_t>(step.to<int64_t>()) * i + start.to<int64_t>();
    } else {
      return from + by * static_cast<double>(i);
    }
  });
}

Tensor arange(Scalar start, Scalar end, Scalar step, OPTIONS_PARAMS) {
  const bool floating = start.is_floating() || end.is_floating() || step.is_floating();
  dtype = dtype.value_or(floating ? DType::Float32 : DType::Int64);
  return fill_range(aten::empty(Dims{range_length(start, end, step, *dtype)}, OPTIONS), start,
                    step);
}

Tensor arange_between(Scalar start, Scalar end, OPTIONS_PARAMS) {
  return arange(start, end, 1, OPTIONS);
}

Tensor arange_below(Scalar end, OPTIONS_PARAMS) { return arange(0, end, 1, OPTIONS); }

void check_no_grad(bool requires_grad) {
  PYINTERP_CHECK_AS(NotImplemented, !requires_grad, "requires_grad=True is not supported");
}

Tensor prims_arange(Scalar start, Scalar end, Scalar step, DType dtype, Device device,
                    bool requires_grad) {
  check_no_grad(requires_grad);
  const Dims shape{range_length(start, end, step, dtype)};
  return fill_range(aten::empty_strided(shape, Dims{1}, dtype, Layout::Strided, device), start,
                    step);
}

Tensor prims_iota(int64_t length, int64_t start, int64_t step, DType dtype, Device device,
                  bool requires_grad) {
  check_no_grad(requires_grad);
  PYINTERP_CHECK(is_integer(dtype), "expected an integer dtype, got ", dtype);
  PYINTERP_CHECK(step != 0, "step must be nonzero");
  return fill_range(aten::empty_strided(Dims{length}, Dims{1}, dtype, Layout::Strided, device),
                    start, step);
}

Tensor linspace(Scalar start, Scalar end, int64_t steps, OPTIONS_PARAMS) {
  PYINTERP_CHECK(steps >= 0, "steps must not be negative, got ", steps);
  PYINTERP_CHECK_AS(NotImplemented, dtype != DType::Bool || steps < 2,
                    "cannot make a range of dtype bool");
  const Tensor out = aten::empty(Dims{steps}, OPTIONS);
  for (Scalar bound : {start, end}) bound.check_fits(out.dtype());
  return fill_from_host(out, [&](const Tensor& host) {
    visit_dtype(host.dtype(), [&]<class T>() {
      if (steps == 0) return;
      T* data = host.mutable_data<T>();
      const T first = start.to<T>(), last = end.to<T>();
      const double from = first, to = last;
      const double step = (to - from) / static_cast<double>(std::max<int64_t>(steps - 1, 1));
      // Counting each half from its own end keeps the values symmetric.
      for (int64_t i = 1; i < steps / 2; ++i) data[i] = static_cast<T>(from + step * i);
      for (int64_t i = 1; i < steps - steps / 2; ++i)
        data[steps - 1 - i] = static_cast<T>(to - step * i);
      data[steps - 1] = last;
      data[0] = first;
    });
  });
}

Tensor logspace(Scalar start, Scalar end, int64_t steps, double base, OPTIONS_PARAMS) {
  PYINTERP_CHECK(steps >= 0, "steps must not be negative, got ", steps);
  const double from = start.to<double>(),
               step = steps > 1 ? (end.to<double>() - from) / static_cast<double>(steps - 1) : 0;
  return generate(aten::empty(Dims{steps}, OPTIONS), [&]<class T>(int64_t i) {
    return Scalar(std::pow(base, from + step * static_cast<double>(i))).to<T>();
  });
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.any_device("arange(Scalar end, *, " OPTIONS_SCHEMA ") -> Tensor", arange_below);
  m.any_device("arange.start(Scalar start, Scalar end, *, " OPTIONS_SCHEMA ") -> Tensor",
               arange_between);
  m.any_device("arange.start_step(Scalar start, Scalar end, Scalar step=1, *, " OPTIONS_SCHEMA
               ") -> Tensor",
               arange);
  m.any_device("linspace(Scalar start, Scalar end, int steps, *, " OPTIONS_SCHEMA ") -> Tensor",
               linspace);
  m.any_device("logspace(Scalar start, Scalar end, int steps, float base=10., *, " OPTIONS_SCHEMA
               ") -> Tensor",
               logspace);
  m.structured(
      "prims::arange(Scalar start, Scalar end, Scalar step, *, ScalarType dtype, Device device, "
      "bool requires_grad) -> Tensor",
      prims_arange);
  m.structured(
      "prims::iota(SymInt length, *, SymInt start, SymInt step, ScalarType dtype, Device device, "
      "bool requires_grad) -> Tensor",
      prims_iota);
}

}  // namespace pyinterp
