// Kernels that fill a tensor with random values.
#include <algorithm>
#include <numbers>
#include <numeric>

#include "kernels/builtin.h"
#include "kernels/ops/complex/complex.h"
#include "kernels/ops/factories/draws.h"
#include "kernels/ops/factories/factory.h"

namespace pyinterp {

DEFINE_DISPATCH(normal_values_stub);

namespace {

void check_floating(const Tensor& self) {
  PYINTERP_CHECK_AS(NotImplemented, is_floating(self.dtype()),
                    "expected a floating-point dtype, got ", self.dtype());
}

Draws draws_for(const Tensor& self, const Value& generator) {
  check_no_generator(generator);
  return Draws(self, self.numel());
}

Tensor uniform_(const Tensor& self, double from, double to, const Value& generator) {
  if (is_complex(self.dtype())) {
    uniform_(both_parts(self), from, to, generator);
    return self;
  }
  check_floating(self);
  PYINTERP_CHECK(from <= to && std::isfinite(to - from),
                 "expected a finite range with from <= to, got ", from, " and ", to);
  for (double bound : {from, to}) Scalar(bound).check_fits(self.dtype());
  const Draws draws = draws_for(self, generator);
  return generate(self, [&]<class T>(int64_t i) {
    const double u = draws.uniform(i, exact_digits(dtype_of<T>));
    const auto value = static_cast<T>(from + u * (to - from));
    // Rounding can reach the end of the range, which is open.
    return value == static_cast<T>(to) ? static_cast<T>(from) : value;
  });
}

Tensor normal_(const Tensor& self, double mean, double std, const Value& generator) {
  if (is_complex(self.dtype())) {
    // The two parts share the variance.
    normal_(both_parts(self), mean, std / std::numbers::sqrt2, generator);
    return self;
  }
  check_floating(self);
  PYINTERP_CHECK(std >= 0, "std must not be negative, got ", std);
  check_no_generator(generator);
  // Box-Muller turns each two draws into two values.
  const Draws draws(self, static_cast<uint64_t>(self.numel()) + self.numel() % 2);
  if (self.dtype() != DType::Float64) {
    return fill_from_host(self, [&](const Tensor& host) {
      normal_values_stub(Device::CPU, host.mutable_data(), host.dtype(), host.numel(), draws,
                         static_cast<float>(mean), static_cast<float>(std));
    });
  }
  double second = 0;
  return generate(self, [&]<class T>(int64_t i) {
    if (i % 2) return second;
    const double radius = std * std::sqrt(2 * draws.exponential(i));
    const double angle = 2 * std::numbers::pi * draws.uniform(i + 1);
    second = mean + radius * std::sin(angle);
    return mean + radius * std::cos(angle);
  });
}

Tensor exponential_(const Tensor& self, double rate, const Value& generator) {
  check_floating(self);
  PYINTERP_CHECK(rate > 0, "lambd must be positive, got ", rate);
  const Draws draws = draws_for(self, generator);
  return generate(self, [&]<class T>(int64_t i) { return draws.exponential(i) / rate; });
}

/// The largest integer up to which `dtype` holds every one.
int64_t largest_integer(DType dtype) {
  const uint64_t power = uint64_t{1} << exact_digits(dtype);
  return static_cast<int64_t>(is_floating(dtype) ? power : power - 1);
}

Tensor random_from(const Tensor& self, int64_t from, std::optional<int64_t> to,
                   const Value& generator) {
  const DType dtype = self.dtype();
  PYINTERP_CHECK(!to || from < *to, "the range from ", from, " to ", *to, " is empty");
  const int64_t largest = largest_integer(dtype), last = to ? *to - 1 : largest;
  const bool is_signed = dtype != DType::Bool && dtype != DType::UInt8;
  const int64_t smallest = !is_signed ? 0 : -largest - (is_floating(dtype) ? 0 : 1);
  PYINTERP_CHECK(smallest <= from && from <= last && last <= largest, dtype,
                 " cannot hold every integer from ", from, " to ", last);
  const Draws draws = draws_for(self, generator);
  const uint64_t count = static_cast<uint64_t>(last) - from + 1;  // 0 stands for 2^64.
  return generate(self, [&]<class T>(int64_t i) {
    return static_cast<int64_t>(from + (count ? draws.below(i, count) : draws.bits(i)));
  });
}

Tensor random_to(const Tensor& self, int64_t to, const Value& generator) {
  return random_from(self, 0, to, generator);
}

Tensor random_(const Tensor& self, const Value& generator) {
  return random_from(self, 0, std::nullopt, generator);
}

void check_probability(double p) {
  PYINTERP_CHECK(p >= 0 && p <= 1, "a probability must be between 0 and 1, got ", p);
}

Tensor bernoulli_float(const Tensor& self, double p, const Value& generator) {
  check_probability(p);
  const Draws draws = draws_for(self, generator);
  return generate(self, [&]<class T>(int64_t i) { return draws.uniform(i) < p; });
}

Tensor bernoulli_tensor(const Tensor& self, const Tensor& p, const Value& generator) {
  check_floating(p);
  PYINTERP_CHECK(same_shape(broadcast_shapes(p.shape(), self.shape()), self.shape()),
                 "cannot broadcast p of shape ", p.shape(), " to ", self.shape());
  const Draws draws = draws_for(self, generator);
  if (self.is_meta()) return self;
  const Tensor chances = Tensor::empty(self.shape(), DType::Float64);
  copy_into(chances, p);
  const double* chance = chances.data<double>();
  std::for_each_n(chance, chances.numel(), check_probability);
  return generate(self, [&]<class T>(int64_t i) { return draws.uniform(i) < chance[i]; });
}

/// Fills `out` with categories drawn by `weights`, which it may overwrite.
void sample_row(std::span<double> weights, std::span<int64_t> out, bool replacement,
                const Draws& draws, int64_t& position) {
  double largest = 0;
  for (double weight : weights) {
    PYINTERP_CHECK(weight >= 0 && std::isfinite(weight),
                   "probabilities must be finite and not negative, got ", weight);
    largest = std::max(largest, weight);
  }
  PYINTERP_CHECK(largest > 0, "probabilities must not all be zero");
  for (double& weight : weights) weight /= largest;
  if (replacement) {
    std::partial_sum(weights.begin(), weights.end(), weights.begin());
    for (int64_t& pick : out) {
      const double point = (1 - draws.uniform(position++)) * weights.back();
      pick = std::lower_bound(weights.begin(), weights.end(), point) - weights.begin();
    }
    return;
  }
  // An exponential race: categories finish in the order of draws without replacement.
  for (double& weight : weights) weight /= draws.exponential(position++);
  std::vector<int64_t> order(weights.size());
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort_copy(order.begin(), order.end(), out.begin(), out.end(),
                         [&](int64_t a, int64_t b) { return weights[a] > weights[b]; });
}

Tensor multinomial(const Tensor& self, int64_t samples, bool replacement, const Value& generator) {
  check_no_generator(generator);
  check_floating(self);
  PYINTERP_CHECK((self.dim() == 1 || self.dim() == 2) && self.size(-1) > 0,
                 "expected one row of probabilities or a matrix of them, got shape ", self.shape());
  const int64_t categories = self.size(-1);
  PYINTERP_CHECK(samples > 0 && (replacement || samples <= categories), "cannot draw ", samples,
                 " samples from ", categories, " categories",
                 replacement ? "" : " without replacement");
  Dims shape(self.shape());
  shape.back() = samples;
  const Tensor out = Tensor::empty(shape, DType::Int64, self.device());
  const Draws draws(out, replacement ? out.numel() : self.numel());
  return fill_from_host(out, [&](const Tensor& host) {
    const Tensor weights = Tensor::empty(self.shape(), DType::Float64);
    copy_into(weights, self);
    for (int64_t row = 0, position = 0; row < self.numel() / categories; ++row) {
      sample_row(std::span(weights.mutable_data<double>() + row * categories, categories),
                 std::span(host.mutable_data<int64_t>() + row * samples, samples), replacement,
                 draws, position);
    }
  });
}

}  // namespace

PYINTERP_BUILTINS(m) {
#define IN_PLACE "*, Generator? generator=None) -> Tensor(a!)"
  m.structured("uniform_(Tensor(a!) self, float from=0., float to=1., " IN_PLACE, uniform_);
  m.structured("normal_(Tensor(a!) self, float mean=0., float std=1., " IN_PLACE, normal_);
  m.structured("exponential_(Tensor(a!) self, float lambd=1., " IN_PLACE, exponential_);
  m.structured("random_.from(Tensor(a!) self, int from, int? to, " IN_PLACE, random_from);
  m.structured("random_.to(Tensor(a!) self, int to, " IN_PLACE, random_to);
  m.structured("random_(Tensor(a!) self, " IN_PLACE, random_);
  m.structured("bernoulli_.Tensor(Tensor(a!) self, Tensor p, " IN_PLACE, bernoulli_tensor);
  m.structured("bernoulli_.float(Tensor(a!) self, float p=0.5, " IN_PLACE, bernoulli_float);
  m.kernel(
      "multinomial(Tensor self, SymInt num_samples, bool replacement=False, *, "
      "Generator? generator=None) -> Tensor",
      multinomial);
}

}  // namespace pyinterp
