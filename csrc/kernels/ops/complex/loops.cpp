// The elementwise loops for complex64. They are compiled once, for the baseline instruction set.
#include <complex>
#include <cstring>

#include "kernels/iterator/chunks.h"
#include "kernels/ops/complex/complex.h"

namespace pyinterp {
namespace {

using Complex = std::complex<float>;
constexpr DType kComplex = DType::Complex64;

void run_on_cpu(const TensorIterator& iter, const ArrayLoop& loop) {
  // A backend's stubs were written for real numbers, and these loops cannot read its memory.
  if (iter.device() == Device::PrivateUse1) refuse_complex();
  if (iter.device() == Device::CPU) run_loop(iter, loop);
}

/// `out = fn(x, y)` for each element, where the result is a Complex or a bool. With one input, `y`
/// is `x`.
template <class Fn>
void map_complex(const TensorIterator& iter, Fn fn) {
  using Result = std::invoke_result_t<Fn, Complex, Complex>;
  struct Context {
    Fn fn;
    int last_input;
  };
  const auto loop = [](char* const* data, int64_t count, const void* pointer) {
    const auto& context = *static_cast<const Context*>(pointer);
    const auto* x = reinterpret_cast<const Complex*>(data[1]);
    const auto* y = reinterpret_cast<const Complex*>(data[context.last_input]);
    auto* out = reinterpret_cast<Result*>(data[0]);
    for (int64_t i = 0; i < count; ++i) out[i] = context.fn(x[i], y[i]);
  };
  const Context context{fn, iter.ntensors() - 1};
  const DType result = std::same_as<Result, bool> ? DType::Bool : kComplex;
  run_on_cpu(iter, {loop, &context, {result, kComplex, kComplex}});
}

/// Two complex numbers, as a vector of their parts.
using TwoComplex = float __attribute__((vector_size(2 * sizeof(Complex))));

/// `out = fn(x, y)`, two elements at a time.
template <class Fn>
void map_in_twos(const TensorIterator& iter, Fn fn) {
  const auto loop = [](char* const* data, int64_t count, const void* context) {
    const Fn fn = *static_cast<const Fn*>(context);
    const auto run = [&, out = data[0], first = data[1], second = data[2]](int64_t i,
                                                                           size_t bytes) {
      TwoComplex x{}, y{};
      std::memcpy(&x, first + i * sizeof(Complex), bytes);
      std::memcpy(&y, second + i * sizeof(Complex), bytes);
      const TwoComplex result = fn(x, y);
      std::memcpy(out + i * sizeof(Complex), &result, bytes);
    };
    for (int64_t i = 0; i + 1 < count; i += 2) run(i, sizeof(TwoComplex));
    if (count % 2) run(count - 1, sizeof(Complex));
  };
  run_on_cpu(iter, {loop, &fn, {kComplex, kComplex, kComplex}});
}

TwoComplex multiply_two(TwoComplex x, TwoComplex y) {
  const TwoComplex real{x[0], x[0], x[2], x[2]}, imag{x[1], x[1], x[3], x[3]};
  return real * y + imag * TwoComplex{y[1], y[0], y[3], y[2]} * TwoComplex{-1, 1, -1, 1};
}

/// The textbook product, as in PyTorch. `std::complex` also tries to turn NaN back into infinity.
Complex multiply(Complex x, Complex y) {
  return {x.real() * y.real() - x.imag() * y.imag(), x.real() * y.imag() + x.imag() * y.real()};
}

/// Doubles cannot overflow or underflow here, so no scaling is needed.
Complex divide(Complex x, Complex y) {
  if (y == 0.0f) return {x.real() / 0.0f, x.imag() / 0.0f};
  const double a = x.real(), b = x.imag(), c = y.real(), d = y.imag();
  const double norm = c * c + d * d;
  return Complex((a * c + b * d) / norm, (b * c - a * d) / norm);
}

Complex power(Complex x, Complex y) {
  if (y == 0.0f) return 1;
  if (y == 2.0f) return multiply(x, x);
  return Complex(std::pow(std::complex<double>(x), std::complex<double>(y)));
}

void add_scaled(const TensorIterator& iter, float sign) {
  const Value& alpha = iter.parameters()[0];
  if (!alpha.is_tensor()) {
    const float factor = sign * alpha.to_scalar().to<float>();
    return map_in_twos(iter, [factor](TwoComplex x, TwoComplex y) { return x + factor * y; });
  }
  const Complex factor = sign * *alpha.to_tensor().data<Complex>();
  map_complex(iter, [factor](Complex x, Complex y) { return x + multiply(factor, y); });
}

void choose(const TensorIterator& iter) {
  const auto loop = [](char* const* data, int64_t count, const void*) {
    for (int64_t i = 0; i < count; ++i) {
      const char* chosen = data[1][i] ? data[2] : data[3];
      reinterpret_cast<Complex*>(data[0])[i] = reinterpret_cast<const Complex*>(chosen)[i];
    }
  };
  run_on_cpu(iter, {loop, nullptr, {kComplex, DType::Bool, kComplex, kComplex}});
}

/// Functions that cost far more than a call through a pointer, and so share one loop.
const std::pair<const ElementwiseStub*, Complex (*)(Complex, Complex)> kFunctions[] = {
    {&div_true_stub, divide},
    {&pow_stub, power},
    {&neg_stub, [](Complex x, Complex) { return -x; }},
    {&reciprocal_stub, [](Complex x, Complex) { return divide(1, x); }},
    {&sqrt_stub, [](Complex x, Complex) { return std::sqrt(x); }},
    {&rsqrt_stub, [](Complex x, Complex) { return divide(1, std::sqrt(x)); }},
    {&exp_stub, [](Complex x, Complex) { return std::exp(x); }},
    {&log_stub, [](Complex x, Complex) { return std::log(x); }},
    {&log10_stub, [](Complex x, Complex) { return std::log10(x); }},
    {&sin_stub, [](Complex x, Complex) { return std::sin(x); }},
    {&cos_stub, [](Complex x, Complex) { return std::cos(x); }},
    {&tanh_stub, [](Complex x, Complex) { return std::tanh(x); }},
    {&sign_stub, [](Complex x, Complex) { return x == 0.0f ? Complex() : x / std::abs(x); }},
};

const std::pair<const ElementwiseStub*, bool (*)(Complex, Complex)> kTests[] = {
    {&eq_stub, [](Complex x, Complex y) { return x == y; }},
    {&ne_stub, [](Complex x, Complex y) { return x != y; }},
    {&isnan_stub, [](Complex x, Complex) { return std::isnan(x.real()) || std::isnan(x.imag()); }},
    {&isinf_stub, [](Complex x, Complex) { return std::isinf(x.real()) || std::isinf(x.imag()); }},
    {&logical_not_stub, [](Complex x, Complex) { return x == 0.0f; }},
};

}  // namespace

void run_complex_loop(const ElementwiseStub& stub, TensorIterator& iter) {
  if (&stub == &mul_stub)
    return map_in_twos(iter, [](TwoComplex x, TwoComplex y) { return multiply_two(x, y); });
  if (&stub == &add_stub) return add_scaled(iter, 1);
  if (&stub == &sub_stub) return add_scaled(iter, -1);
  if (&stub == &where_stub) return choose(iter);
  for (const auto& [known, function] : kFunctions) {
    if (known == &stub) return map_complex(iter, function);
  }
  for (const auto& [known, test] : kTests) {
    if (known == &stub) return map_complex(iter, test);
  }
  refuse_complex();
}

}  // namespace pyinterp
