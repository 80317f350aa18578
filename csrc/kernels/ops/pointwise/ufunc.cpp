#include "kernels/ops/pointwise/ufunc.h"

#include "kernels/ops/pointwise/loops.h"

namespace pyinterp {

void MathLoop::operator()(void* out, const void* x, const void* y, int64_t count) const {
  const void* operands[] = {x, inputs_ == 1 ? out : y, out};
  const intptr_t length = count, strides[] = {size_, size_, size_};
  loop_.function(reinterpret_cast<char**>(const_cast<void**>(operands)), &length, strides,
                 loop_.data);
}

MathLoop MathFunction::loop(DType dtype) const {
  const int wide = dtype == DType::Float64;
  if (const Loop function = numpy_[wide].load(std::memory_order_acquire))
    return {{function, numpy_data_[wide].load(std::memory_order_relaxed)}, inputs_, dtype};
  // Threads that race here all store the same pointers. A miss is not kept: Python may start later.
  const std::optional<UfuncLoop> found = find_ufunc_loop(name_, dtype);
  if (!found) return {{libm_[wide], nullptr}, inputs_, dtype};
  numpy_data_[wide].store(found->data, std::memory_order_relaxed);
  numpy_[wide].store(found->function, std::memory_order_release);
  return {*found, inputs_, dtype};
}

void MathFunction::run(const TensorIterator& iter) const {
  const DType dtype = iter.common_dtype() == DType::Float64 ? DType::Float64 : DType::Float32;
  const MathLoop math = loop(dtype);
  const auto unary = [](char* const* data, int64_t count, const void* context) {
    (*static_cast<const MathLoop*>(context))(data[0], data[1], nullptr, count);
  };
  const auto binary = [](char* const* data, int64_t count, const void* context) {
    (*static_cast<const MathLoop*>(context))(data[0], data[1], data[2], count);
  };
  run_loop(iter, {inputs_ == 1 ? +unary : +binary, &math, {dtype, dtype, dtype}});
}

namespace {

/// A stand-in with the signature of NumPy's loops.
template <class T, int kInputs, class Fn>
void libm_loop(char** data, const intptr_t* count, const intptr_t*, void*) {
  const auto array = [data](int i) { return reinterpret_cast<T*>(data[i]); };
  for (intptr_t i = 0; i < *count; ++i)
    array(kInputs)[i] = Fn{}(array(0)[i], array(kInputs - 1)[i]);
}

template <int kInputs, class Fn>
constexpr MathFunction math_function(const char* numpy_name, Fn) {
  return {numpy_name, kInputs, libm_loop<float, kInputs, Fn>, libm_loop<double, kInputs, Fn>};
}

}  // namespace

#define PYINTERP_MATH(name, numpy_name, inputs, ...)                \
  constinit const MathFunction math_##name = math_function<inputs>( \
      #numpy_name, [](auto x, [[maybe_unused]] auto y) { return std::name(__VA_ARGS__); })
#define PYINTERP_MATH_KERNEL(name, ...)            \
  PYINTERP_MATH(name, __VA_ARGS__);                \
  namespace {                                      \
  PYINTERP_KERNEL(name) { math_##name.run(iter); } \
  }

PYINTERP_MATH_KERNEL(exp, exp, 1, x)
PYINTERP_MATH_KERNEL(exp2, exp2, 1, x)
PYINTERP_MATH_KERNEL(expm1, expm1, 1, x)
PYINTERP_MATH_KERNEL(log, log, 1, x)
PYINTERP_MATH_KERNEL(log2, log2, 1, x)
PYINTERP_MATH_KERNEL(log10, log10, 1, x)
PYINTERP_MATH_KERNEL(log1p, log1p, 1, x)
PYINTERP_MATH_KERNEL(sin, sin, 1, x)
PYINTERP_MATH_KERNEL(cos, cos, 1, x)
PYINTERP_MATH_KERNEL(tan, tan, 1, x)
PYINTERP_MATH_KERNEL(asin, arcsin, 1, x)
PYINTERP_MATH_KERNEL(acos, arccos, 1, x)
PYINTERP_MATH_KERNEL(atan, arctan, 1, x)
PYINTERP_MATH_KERNEL(sinh, sinh, 1, x)
PYINTERP_MATH_KERNEL(cosh, cosh, 1, x)
PYINTERP_MATH_KERNEL(tanh, tanh, 1, x)
PYINTERP_MATH_KERNEL(asinh, arcsinh, 1, x)
PYINTERP_MATH_KERNEL(acosh, arccosh, 1, x)
PYINTERP_MATH_KERNEL(atanh, arctanh, 1, x)
PYINTERP_MATH_KERNEL(atan2, arctan2, 2, x, y)
PYINTERP_MATH(pow, power, 2, x, y);

}  // namespace pyinterp
