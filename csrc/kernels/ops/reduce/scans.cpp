// Running sums, products and extremes.
#include <functional>

#include "kernels/ops/complex/complex.h"
#include "kernels/ops/reduce/lines.h"
#include "kernels/ops/reduce/reduction.h"

namespace pyinterp {
namespace {

template <class Combine>
Tensor running_total(const Tensor* out, Args args) {
  if (std::same_as<Combine, std::plus<>> && gives_complex(out, args))
    return apply_to_parts(running_total<Combine>, out, args);
  const Tensor& self = args[0].to_tensor();
  const DType dtype = summed_dtype(out, self, args[2]);
  check_accepts(Accepts::Numbers, dtype);
  const Lines lines(cast(self, dtype), args[1].to_int());
  const Tensor result = lines.blank(lines.dtype());
  lines.for_each([&]<class T>(const T* values, int64_t at, int64_t) {
    using Total = std::conditional_t<std::floating_point<T>, double, uint64_t>;
    T* totals = result.mutable_data<T>();
    Total total = std::same_as<Combine, std::multiplies<>>;
    for (int64_t left = lines.length(), step = lines.step(); left > 0; --left, at += step)
      totals[at] = static_cast<T>(total = Combine{}(total, static_cast<Total>(values[at])));
  });
  return deliver(out, result, dtype);
}

/// Of equal extremes the latest is reported, and a NaN is only replaced by another.
template <class AtLeastAsGood>
std::tuple<Tensor, Tensor> running_extreme(const Tensor& self, int64_t dim) {
  const Lines lines(self, dim);
  const Tensor found = lines.blank(lines.dtype());
  const Tensor indices = lines.blank(DType::Int64);
  lines.for_each([&]<class T>(const T* values, int64_t at, int64_t) {
    T* extremes = found.mutable_data<T>();
    int64_t* places = indices.mutable_data<int64_t>();
    T best = values[at];
    for (int64_t i = 0, where = 0; i < lines.length(); ++i, at += lines.step()) {
      const T x = values[at];
      if (x != x || AtLeastAsGood{}(x, best)) best = x, where = i;
      extremes[at] = best;
      places[at] = where;
    }
  });
  return {contiguous(found, self.dtype()), contiguous(indices)};
}

}  // namespace

PYINTERP_BUILTINS(m) {
  Variants v(m);
  const Form form = Forms().unary.with("int dim, *, ScalarType? dtype=None");
  v.define("cumsum", form, kReductionKeys, running_total<std::plus<>>);
  v.define("cumprod", form, kReductionKeys, running_total<std::multiplies<>>);
  m.kernel("cummax(Tensor self, int dim) -> (Tensor values, Tensor indices)",
           running_extreme<std::greater_equal<>>);
  m.kernel("cummin(Tensor self, int dim) -> (Tensor values, Tensor indices)",
           running_extreme<std::less_equal<>>);
}

}  // namespace pyinterp
