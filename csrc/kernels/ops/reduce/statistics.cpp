// Variances, norms and logsumexp.
#include <cmath>

#include "kernels/aten.h"
#include "kernels/copy.h"
#include "kernels/ops/reduce/reduction.h"

namespace pyinterp {
namespace {

using Pair = std::tuple<Tensor, Tensor>;

void check_floating(DType dtype) {
  PYINTERP_CHECK(is_floating(dtype), "expected a float dtype, but got ", dtype);
}

/// The variance or its root, and the mean, in float64, from `self, dim, correction, keepdim`.
template <bool kRoot>
Pair moments(Args args) {
  const Reduction reduction(args[0].to_tensor(), args[1], args[3].to_bool());
  check_floating(reduction.input().dtype());
  const double correction = args[2].is_none() ? 1 : args[2].to_double();
  const double freedom = std::fmax(0, static_cast<double>(reduction.count()) - correction);
  const Tensor mean = reduction.mean(reduction.input().dtype());
  const auto finish = [&](double sum) { return kRoot ? std::sqrt(sum / freedom) : sum / freedom; };
  return {transformed(reduction.squared_deviations(mean), finish), mean};
}

template <bool kRoot>
Tensor spread(const Tensor* out, Args args) {
  const DType dtype = (out ? *out : args[0].to_tensor()).dtype();
  check_floating(dtype);
  return deliver(out, std::get<0>(moments<kRoot>(args)), dtype);
}

template <bool kRoot>
Value spread_and_mean(const Operator&, DispatchKeySet, Args args) {
  const auto [spread, mean] = moments<kRoot>(args);
  const DType dtype = args[0].to_tensor().dtype();
  return Value::tuple({cast(spread, dtype), cast(mean, dtype)});
}

/// The older overloads, which take `self, unbiased` or `self, dim, unbiased, keepdim[, out]`.
class Unbiased final : public Kernel {
 public:
  explicit Unbiased(std::string target) : name_(std::move(target)) {}
  Value call(const Operator&, DispatchKeySet, Args args) const override {
    if (args.size() == 2) return target_.call<Value>(args[0], Value(), int{args[1].to_bool()});
    const int correction = args[2].to_bool();
    if (args.size() == 4) return target_.call<Value>(args[0], args[1], correction, args[3]);
    return target_.call<Value>(args[0], args[1], correction, args[3], args[4]);
  }

 private:
  std::string name_;
  Op target_{name_.c_str()};
};

Tensor norm_of(const Tensor* out, const Reduction& reduction, double order, const Value& asked) {
  if (is_complex(reduction.input().dtype())) {
    const Tensor magnitudes = aten::abs(reduction.input());
    return norm_of(out, reduction.of(magnitudes), order, asked);
  }
  const DType input = reduction.input().dtype(), dtype = asked.is_none() ? input : asked.to_dtype();
  check_floating(input);
  check_floating(dtype);
  PYINTERP_CHECK(promote_types(input, dtype) == dtype, "dtype ", dtype, " would narrow the ", input,
                 " input");
  PYINTERP_CHECK(reduction.count() > 0 || (order >= 0 && order != INFINITY), "the norm of order ",
                 order, " is not defined over an empty dimension");
  const auto root = [order](double sum) {
    return order == 2 ? std::sqrt(sum) : std::pow(sum, 1 / order);
  };
  const Tensor result =
      order == 0   ? reduction.fold(Fold::Sum, DType::Bool)
      : order == 1 ? reduction.fold(Fold::AbsSum, input)
      : std::isinf(order)
          ? reduction.fold(order > 0 ? Fold::AbsMax : Fold::AbsMin, input)
          : transformed(reduction.fold(order == 2 ? Fold::SquareSum : Fold::PowerSum, input, order),
                        root);
  return deliver(out, result, dtype);
}

/// From `self, order[, dim, keepdim][, dtype]`.
Tensor norm(const Tensor* out, Args args) {
  const bool along = args.size() >= 4;
  const Reduction reduction(args[0].to_tensor(), along ? args[2].borrowed() : Value(),
                            along && args[3].to_bool());
  return norm_of(out, reduction, args[1].is_none() ? 2 : args[1].to_double(),
                 args.size() % 2 ? args.back() : Value());
}

Tensor logsumexp(const Tensor* out, Args args) {
  const Tensor& self = args[0].to_tensor();
  const DType dtype = out                         ? out->dtype()
                      : is_floating(self.dtype()) ? self.dtype()
                                                  : DType::Float32;
  check_floating(dtype);
  const Tensor x = self.dtype() == DType::Float64 ? self : cast(self, DType::Float32);
  if (x.numel() == 0)
    return deliver(out, aten::log(aten::sum_dim_intlist(x, args[1], args[2])), dtype);
  // Subtracting an infinite maximum would give NaN.
  const Tensor shift = aten::nan_to_num(aten::amax(x, args[1], true), 0.0, 0.0, 0.0);
  const Tensor rest =
      aten::log(aten::sum_dim_intlist(aten::exp(aten::sub(x, shift)), args[1], args[2]));
  return deliver(out, aten::add(rest, aten::view(shift, rest.shape())), dtype);
}

template <bool kRoot>
void define_spread(Builtins& m, Variants& v, const std::string& name) {
  const char* corrected =
      "Tensor self, int[1]? dim=None, *, Scalar? correction=None, bool keepdim=False";
  const char* along = "(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False";
  const auto older = [&](const std::string& schema, const std::string& target) {
    m.add(schema, {DispatchKey::CompositeImplicitAutograd},
          std::make_shared<Unbiased>("aten::" + target));
  };
  for (const auto& [base, returns] :
       {std::pair(name, "Tensor"), std::pair(name + "_mean", "(Tensor, Tensor)")}) {
    older(concat(base, "(Tensor self, bool unbiased=True) -> ", returns), base + ".correction");
    older(concat(base, ".dim", along, ") -> ", returns), base + ".correction");
  }
  v.define(name, {"correction", nullptr, "correction_out", corrected}, kReductionKeys,
           spread<kRoot>);
  older(concat(name, ".out", along, ", *, Tensor(a!) out) -> Tensor(a!)"),
        name + ".correction_out");
  m.kernel(concat(name, "_mean.correction(", corrected, ") -> (Tensor, Tensor)").c_str(),
           spread_and_mean<kRoot>);
}

}  // namespace

PYINTERP_BUILTINS(m) {
  Variants v(m);
  define_spread<false>(m, v, "var");
  define_spread<true>(m, v, "std");

  v.define("linalg_vector_norm",
           {"", nullptr, "out",
            "Tensor self, Scalar ord=2, int[1]? dim=None, bool keepdim=False, *, "
            "ScalarType? dtype=None"},
           kReductionKeys, norm);
  for (const Form& form :
       {Form{"Scalar", nullptr, "Scalar_out", "Tensor self, Scalar p=2"},
        Form{"ScalarOpt_dim", nullptr, "out",
             "Tensor self, Scalar? p, int[1] dim, bool keepdim=False"},
        Form{"ScalarOpt_dim_dtype", nullptr, "dtype_out",
             "Tensor self, Scalar? p, int[1] dim, bool keepdim, *, ScalarType dtype"},
        Form{"ScalarOpt_dtype", nullptr, "ScalarOpt_dtype_out",
             "Tensor self, Scalar? p, *, ScalarType dtype"}})
    v.define("norm", form, kReductionKeys, norm);
  v.define("logsumexp", {"", nullptr, "out", "Tensor self, int[1] dim, bool keepdim=False"},
           {DispatchKey::CompositeExplicitAutograd}, logsumexp);
}

}  // namespace pyinterp
