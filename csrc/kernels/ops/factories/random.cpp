// New tensors of random values.
#include "kernels/aten.h"
#include "kernels/builtin.h"
#include "kernels/ops/factories/draws.h"
#include "kernels/ops/factories/factory.h"

namespace pyinterp {
namespace {

using OptionalFormat = std::optional<MemoryFormat>;

template <const Op& fill>
Tensor sample(IntSpan size, OPTIONS_PARAMS) {
  return fill(aten::empty(size, OPTIONS));
}

template <const Op& fill>
Tensor sample_like(const Tensor& self, OPTIONS_PARAMS, OptionalFormat format) {
  return fill(aten::empty_like(self, OPTIONS, format));
}

Tensor normal(double mean, double std, IntSpan size, const Value& generator, OPTIONS_PARAMS) {
  return aten::normal_(aten::empty(size, OPTIONS), mean, std, generator);
}

Tensor randint(int64_t low, int64_t high, IntSpan size, OPTIONS_PARAMS) {
  return aten::random_(aten::empty(size, OPTIONS), low, high);
}

Tensor randint_below(int64_t high, IntSpan size, OPTIONS_PARAMS) {
  return randint(0, high, size, OPTIONS);
}

Tensor randint_like(const Tensor& self, int64_t low, int64_t high, OPTIONS_PARAMS,
                    OptionalFormat format) {
  return aten::random_(aten::empty_like(self, OPTIONS, format), low, high);
}

Tensor randint_like_below(const Tensor& self, int64_t high, OPTIONS_PARAMS, OptionalFormat format) {
  return randint_like(self, 0, high, OPTIONS, format);
}

Tensor randperm(int64_t n, OPTIONS_PARAMS) {
  PYINTERP_CHECK(n >= 0, "n must not be negative, got ", n);
  dtype = dtype.value_or(DType::Int64);
  PYINTERP_CHECK(
      static_cast<uint64_t>(n) <= (uint64_t{1} << exact_digits(*dtype)) + is_floating(*dtype),
      *dtype, " cannot hold every integer below ", n);
  const Tensor out = aten::empty(Dims{n}, OPTIONS);
  const Draws draws(out, out.numel());
  return fill_from_host(out, [&](const Tensor& host) {
    visit_dtype(host.dtype(), [&]<class T>() {
      T* data = host.mutable_data<T>();
      for (int64_t i = 0; i < host.numel(); ++i) {
        data[i] = static_cast<T>(i);
        std::swap(data[i], data[draws.below(i, i + 1)]);
      }
    });
  });
}

Tensor empty_contiguous(const Tensor& self) {
  const Value none;
  return aten::empty_like(self, none, none, none, none, MemoryFormat::Contiguous);
}

Tensor bernoulli(const Tensor& self, const Value& generator) {
  return aten::bernoulli_(empty_contiguous(self), self, generator);
}

Tensor bernoulli_p(const Tensor& self, double p, const Value& generator) {
  return aten::bernoulli_float_(empty_contiguous(self), p, generator);
}

}  // namespace

PYINTERP_BUILTINS(m) {
#define INT64_OPTIONS \
  "*, ScalarType? dtype=4, Layout? layout=None, Device? device=None, bool? pin_memory=None"
  m.any_device("rand(SymInt[] size, *, " OPTIONS_SCHEMA ") -> Tensor", sample<aten::uniform_>);
  m.any_device("randn(SymInt[] size, *, " OPTIONS_SCHEMA ") -> Tensor", sample<aten::normal_>);
  m.any_device("rand_like(Tensor self, *, " LIKE_SCHEMA, sample_like<aten::uniform_>);
  m.any_device("randn_like(Tensor self, *, " LIKE_SCHEMA, sample_like<aten::normal_>);
  m.any_device(
      "normal.float_float(float mean, float std, SymInt[] size, *, Generator? "
      "generator=None, " OPTIONS_SCHEMA ") -> Tensor",
      normal);
  m.any_device("randint(SymInt high, SymInt[] size, " INT64_OPTIONS ") -> Tensor", randint_below);
  m.any_device("randint.low(SymInt low, SymInt high, SymInt[] size, " INT64_OPTIONS ") -> Tensor",
               randint);
  m.any_device("randint_like(Tensor self, SymInt high, *, " LIKE_SCHEMA, randint_like_below);
  m.any_device("randint_like.low_dtype(Tensor self, SymInt low, SymInt high, *, " LIKE_SCHEMA,
               randint_like);
  m.any_device("randperm(SymInt n, " INT64_OPTIONS ") -> Tensor", randperm);
  m.any_device("bernoulli(Tensor self, *, Generator? generator=None) -> Tensor", bernoulli);
  m.any_device("bernoulli.p(Tensor self, float p, *, Generator? generator=None) -> Tensor",
               bernoulli_p);
}

}  // namespace pyinterp
