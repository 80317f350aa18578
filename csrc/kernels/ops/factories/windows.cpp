// The window functions of signal processing.
#include <cmath>
#include <numbers>

#include "kernels/builtin.h"
#include "kernels/ops/factories/factory.h"

namespace pyinterp {
namespace {

/// A window's height at a position from 0 to 1.
using Shape = double (*)(double position, double alpha, double beta);

double raised_cosine(double position, double alpha, double beta) {
  return alpha - beta * std::cos(2 * std::numbers::pi * position);
}

double blackman(double position, double alpha, double beta) {
  return raised_cosine(position, alpha, beta) + 0.08 * std::cos(4 * std::numbers::pi * position);
}

double triangle(double position, double, double) { return 1 - std::abs(2 * position - 1); }

/// Serves `(length[, periodic[, alpha[, beta]]], dtype, layout, device, pin_memory)`.
class Window final : public Kernel {
 public:
  Window(Shape shape, double alpha, double beta) : shape_(shape), alpha_(alpha), beta_(beta) {}

  Value call(const Operator& op, DispatchKeySet, Args args) const override try {
    const Args own = args.first(args.size() - 4), options = args.last(4);
    const int64_t length = own[0].to_int();
    const bool periodic = own.size() < 2 || own[1].to_bool();
    const double alpha = own.size() > 2 ? own[2].to_double() : alpha_;
    const double beta = own.size() > 3 ? own[3].to_double() : beta_;
    PYINTERP_CHECK(length >= 0, "window_length must not be negative, got ", length);
    const Tensor out = aten::empty(Dims{length}, options[0], options[1], options[2], options[3]);
    PYINTERP_CHECK(is_floating(out.dtype()), "expected a floating-point dtype, got ", out.dtype());
    const auto period = static_cast<double>(periodic ? length : length - 1);
    return generate(out, [&]<class T>(int64_t i) {
      return length == 1 ? 1 : shape_(static_cast<double>(i) / period, alpha, beta);
    });
  } catch (Error& error) {
    error.attribute_to(op.name());
    throw;
  }

 private:
  Shape shape_;
  double alpha_, beta_;
};

}  // namespace

PYINTERP_BUILTINS(m) {
  const auto define = [&](const char* name, const Window& window, size_t overloads) {
    constexpr const char* kForms[] = {
        "(int window_length", ".periodic(int window_length, bool periodic",
        ".periodic_alpha(int window_length, bool periodic, float alpha",
        ".periodic_alpha_beta(int window_length, bool periodic, float alpha, float beta"};
    for (const char* form : std::span(kForms, overloads)) {
      m.add(concat(name, form, ", *, " OPTIONS_SCHEMA ") -> Tensor"),
            {DispatchKey::CompositeExplicitAutograd}, std::make_shared<Window>(window));
    }
  };
  define("hann_window", {raised_cosine, 0.5, 0.5}, 2);
  define("hamming_window", {raised_cosine, 0.54, 0.46}, 4);
  define("blackman_window", {blackman, 0.42, 0.5}, 2);
  define("bartlett_window", {triangle, 0, 0}, 2);
}

}  // namespace pyinterp
